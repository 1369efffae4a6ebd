# Prints what processes hold by a descriptor or a mapping: deleted files in RAM, memfds, dma-bufs and devices' buffers.
# The first argument is the folder of debugfs, and the others are the folders of /proc.

# Counts a dma-buf once, by its inode. Any witness that knows more of it adds that.
function dma_buf(inode, kib, exporter) {
  if (kib > BUFFER[inode += 0]) BUFFER[inode] = kib;
  if (exporter != "") EXPORTER[inode] = exporter;
}

# Reads the fdinfo of a descriptor into V. Returns the KiB of RAM that it states for a DRM client.
function fdinfo(file,    kib, resident, total) {
  split("", V);
  sub(/fd/, "fdinfo", file);
  while ((getline < file) > 0) {
    V[$1] = $2;
    kib = $2 * ($3 == "MiB" ? 1024 : $3 == "KiB" ? 1 : 1 / 1024);
    if ($1 ~ /^drm-resident-(memory|system|gtt|cpu)/) resident += kib + 0.001;
    if ($1 ~ /^drm-(total|memory)-(memory|system|gtt|cpu)/) total += kib;
  }
  close(file);
  return resident ? resident : total;
}

function stat_all(    command, key, id) {
  command = "exec stat -L -c \"%n %d %i %b %h\"" waiting " 2>/dev/null";
  while (waiting != "" && (command | getline) > 0) {
    key = (id = minor($2)) ":" (inode = $3);
    if (TARGET[$1] ~ /^(\/|anon_inode:)dmabuf/) {
      fdinfo($1);
      dma_buf(inode, V["size:"] / 1024, V["exp_name:"]);
    } else if (!$5 && (id in RAM || TARGET[$1] ~ /^\/memfd:/) && !(key in SEEN)) {
      # Files of one name are one row, since a program that leaks them has many.
      SEEN[key];
      SIZE[name = id " " word(TARGET[$1])] += $4 / 2;
      if ($4 >= 128 && ++COUNT[name] < 20) INODES[name] = INODES[name] " " $3;
    }
  }
  close(command);
  waiting = "";
}

function descriptors(    command, dir, path, kib) {
  # Where ls would print a name as it is, -q keeps it to one line.
  command = "ls -dq / >/dev/null 2>&1&&q=q;exec ls -ln$q /proc/self/fd /proc/[0-9]*/fd 2>/dev/null";
  while ((command | getline) > 0) {
    if (NF == 1 && /^\/proc\/[0-9a-z]+\/fd:$/) dir = substr($0, 1, length($0) - 1);
    if (!(index($0, "(deleted)") || index($0, "dmabuf") || index($0, "/dev/dri/") || index($0, "/accel"))) continue;
    if (!match($0, / [0-9]+ -> /)) continue;
    path = dir "/" substr($0, RSTART + 1, RLENGTH - 5);
    TARGET[path] = substr($0, RSTART + RLENGTH);
    if (TARGET[path] ~ /^\/dev\/(dri|accel)/) {
      kib = fdinfo(path);
      if (kib && !CLIENT[V["drm-driver:"], V["drm-pdev:"], V["drm-client-id:"]]++) DRM[V["drm-driver:"]] += kib;
    } else if (length(waiting = waiting " " path) > 8000) stat_all();
  }
  stat_all();
}

# Counts each place in a device once, however many processes map it. Some drivers show all their buffers at offset 0.
function mappings(file,    ends, kib, nth) {
  while ((getline < file) > 0) if (index($2, "s") && is_buffer($6)) {
    split($1, ends, "-");
    kib = (hex(ends[2]) - hex(ends[1])) / 1024;
    if ($6 !~ /^\/dev/) dma_buf($5, kib);
    else if (!SEEN[$6, $3, ++nth[$6, $3]]++) DEVICE[$6] += kib;
  }
  close(file);
}

BEGIN {
  mounts();
  descriptors();
  for (i = 2; i < ARGC; i++) mappings(ARGV[i] "/maps");
  command = "exec cat " ARGV[1] "/dma_buf/bufinfo 2>/dev/null";
  # Size and inode are decimal with leading zeros, which some awks take for octal.
  while (ARGV[1] != "" && (command | getline) > 0) if (/^[0-9]+\t/ && $6 ~ /^[0-9]+$/) {
    sub(/^0+/, "", $1);
    sub(/^0+/, "", $6);
    dma_buf($6, $1 / 1024, $5);
  }
  for (k in BUFFER) EXPORTED[EXPORTER[k]] += BUFFER[k];
  for (k in EXPORTED) print "dma-buf", EXPORTED[k], word(k);
  for (k in DEVICE) print "device", DEVICE[k], word(k);
  for (k in DRM) print "drm", DRM[k], word(k);
  least = cutoff(SIZE, 20);
  for (k in SIZE) if (SIZE[k] > least) print "deleted", SIZE[k], k INODES[k];
}
