from mailfilter.cli.main import main

main()
