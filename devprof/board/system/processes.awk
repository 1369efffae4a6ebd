# Prints each process's share of the memory, and then the kernel's counters. The arguments are the folders of /proc.

# Fills V with a file's fields, and says whether it could be read.
function fields(file,    n) {
  while ((getline < file) > 0) {
    V[$1] = $1 == "Name:" ? substr($0, 7) : $2;
    n++;
  }
  close(file);
  return n;
}

# Says whether a process maps what only smaps tells apart: a driver's buffer, or a file in RAM.
function special(file,    found) {
  while (!found && (getline < file) > 0) found = index($2 $4, "s00:") || $4 in RAMFS || index($6, "/dev/") == 1;
  close(file);
  return found;
}

# Adds up smaps into `anon`, `files`, `shmem` and `driver`, and into MAPPED by file.
function smaps(file,    id, key, kind, pss, own) {
  anon = files = shmem = 0;
  while ((getline < file) > 0) {
    if ($1 == "Pss:") pss = $2;
    else if ($1 == "Anonymous:") {
      anon += own = $2 < pss ? $2 : pss;
      pss -= own;
      if (kind == "driver") driver += pss;
      if (kind == "tmpfs") shmem += pss; else files += pss;
      if (kind ~ /fs/) MAPPED[key] += pss;
    } else if (index($4, ":")) {
      id = $4 ~ /^00:/ ? hex(substr($4, 4)) : -1;
      key = ($6 ~ /^\/SYSV/ ? "sysv" : id) ":" $5;
      kind = is_buffer($6) ? "driver" : id in RAM ? RAM[id] : $6 ~ /^(\/SYSV|\/memfd:|\/dev\/zero|.anon_shmem)/ ? "tmpfs" : "";
    }
  }
  close(file);
  return key;
}

# Returns the number of the cgroup that says most of a process: systemd's, then version 2's, then the memory's.
function cgroup(file,    best, rank, path) {
  while ((getline < file) > 0) {
    rank = /:name=systemd:/ ? 4 : /^0::/ ? 3 : /memory[^:]*:\// ? 2 : 1;
    if (sub(/^[^:]*:[^:]*:\//, "") && $0 != "" && rank > best) {
      best = rank;
      path = $0;
    }
  }
  close(file);
  if (!best) return 0;
  if (!(path in GROUP)) print "cgroup", GROUP[path] = ++groups, word(path);
  return GROUP[path];
}

function process(dir,    pid, file, exact, line) {
  split("", V);
  fields(dir "/status");
  pid = V["Pid:"];
  if (pid == 2 && !V["PPid:"]) print "kernel-threads";
  if (V["State:"] == "Z" && V["Threads:"] > 1) {
    # The first thread has ended, and only the others show the memory.
    file = "for t in " dir "/task/*;do [ $t = " dir "/task/" pid " ]||echo $t;done";
    file | getline dir;
    close(file);
    line = V["Name:"];
    fields(dir "/status");
    V["Name:"] = line;
  }
  if (!("VmRSS:" in V)) return;
  exact = fields(dir "/smaps_rollup");
  driver = 0;
  if (!("Pss_Anon:" in V) || V["Pss_Shmem:"] > 512 || special(dir "/maps")) exact = smaps(dir "/smaps") != "";
  if ("Pss_Anon:" in V) {
    anon = V["Pss_Anon:"];
    files = V["Pss_File:"];
    shmem = V["Pss_Shmem:"];
  } else if (!exact) {
    # Before Linux 4.5 only statm tells, in its second and third columns.
    fields(dir "/statm");
    anon = "RssAnon:" in V ? V["RssAnon:"] : $2 ? V["VmRSS:"] * (1 - $3 / $2) : 0;
    shmem = V["RssShmem:"] + 0;
    files = V["VmRSS:"] - anon - shmem;
  }
  SIZES[pid] = anon " " files " " shmem " " driver " " V["SwapPss:" in V ? "SwapPss:" : "VmSwap:"] + 0;
  SIZE[pid] = anon + files + shmem + V["VmSwap:"];
  KIND[pid] = (exact ? "pss " : "rss ") cgroup(dir "/cgroup");
  NAME[pid] = V["PPid:"] " " word(V["Name:"]);
  file = dir "/cmdline";
  if (V["Name:"] ~ /^agent-/ && (getline < file) > 0 && /^[^ ]*\/devprof-[0-9]+\/agent-/) print "agent", pid;
}

BEGIN {
  mounts();
  for (id in RAM) if (RAM[id] == "ramfs") RAMFS[sprintf("00:%02x", id)] = 1;
  for (i = 1; i < ARGC; i++) process(ARGV[i]);
  while ((getline < "/proc/meminfo") > 0) if ($2 || index($1, "Mem")) print "meminfo", $1, $2;
  while ((getline < "/proc/zoneinfo") > 0) if ($1 == "count:") listed += $2;
  print "pages per-cpu", listed + 0;
  # A reply has room for so many processes. The smaller ones are added up by cgroup.
  least = cutoff(SIZE, 400);
  for (pid in SIZE) {
    if (SIZE[pid] > least) print "p", pid, SIZES[pid], KIND[pid], NAME[pid];
    else for (i = split(SIZES[pid], V); i; i--) SMALL[KIND[pid]] = REST[KIND[pid], i] += V[i];
  }
  for (k in SMALL) print "p 0", REST[k, 1], REST[k, 2], REST[k, 3], REST[k, 4], REST[k, 5], k, 0;
  least = cutoff(MAPPED, 100);
  for (k in MAPPED) if (MAPPED[k] > least) print "mapped", k, MAPPED[k];
}
