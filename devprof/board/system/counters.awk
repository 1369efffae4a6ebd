# Prints the counters that drivers and the kernel keep for the whole board. Each argument is one of their files.

BEGIN {
  for (i = 1; i < ARGC; i++) {
    lines = 0;
    while ((getline < ARGV[i]) > 0) if (!/kctx/ && ++lines < 60) {
      $1 = $1;
      if (lines == 1) print "counter", word(ARGV[i]);
      print "line", word($0);
    }
    close(ARGV[i]);
  }
  while ((getline < "/proc/vmallocinfo") > 0) if (at = index($0, " pages=")) {
    $0 = substr($0, at + 7);
    all += $1;
    if (index($0, " user")) user += $1;
  }
  print "pages vmalloc", all + 0;
  print "pages user-vmalloc", user + 0;
  while ((getline < "/proc/vmstat") > 0) balloon += $1 == "balloon_inflate" ? $2 : $1 == "balloon_deflate" ? -$2 : 0;
  print "pages balloon", balloon + 0;
  while ((getline < "/proc/net/sockstat") > 0) if ($(NF - 1) == "mem") sockets += $NF;
  print "pages sockets", sockets + 0;
  while ((getline < "/proc/self/status") > 0) if ($1 == "Uid:") print "uid", $3;
}
