require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment"];

# Deleting junk does not make it ham.
if environment :matches "imap.mailbox" ["Trash*", "Deleted*", "Junk*"] {
  stop;
}

pipe :copy "mailfilter-learn" ["ham"];
