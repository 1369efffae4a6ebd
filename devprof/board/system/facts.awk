# Prints what the board is. Of the kernel's command line, which may hold secrets, only a virtual board's image is given.

BEGIN {
  if ((getline < "/proc/sys/kernel/osrelease") > 0) print "kernel", $0;
  if ((getline < "/proc/sys/kernel/random/boot_id") > 0) print "boot-id", $0;
  if ((getline < "/sys/kernel/mm/transparent_hugepage/enabled") > 0 && match($0, /\[[a-z]+/))
    print "huge-pages", substr($0, RSTART + 1, RLENGTH - 1);
  if ((getline < "/proc/cmdline") > 0 && match($0, /devprof\.image=[^ ]+/)) print "image", substr($0, RSTART, RLENGTH);
  if ((getline < "/sys/firmware/devicetree/base/compatible") > 0 && /dummy-virt/) emulated = 1;
  while ((getline < "/proc/cpuinfo") > 0) {
    cores += $1 == "processor";
    if (/QEMU/) emulated = 1;
  }
  print "cores", cores + 0;
  if (emulated) print "emulated yes";
  # No file need state the size of a page, but statm has in pages what status has in KiB.
  while ((getline < "/proc/self/status") > 0) if ($1 == "VmSize:") kib = $2;
  if ((getline < "/proc/self/statm") > 0 && $1) print "page-kib", kib / $1;
}
