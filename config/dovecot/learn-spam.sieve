require ["vnd.dovecot.pipe", "copy"];

pipe :copy "mailfilter-learn" ["spam"];
