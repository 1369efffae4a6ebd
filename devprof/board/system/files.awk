# Prints what each file system in RAM holds, and the largest files there and in System V's shared memory.

function quoted(text,    quote) {
  quote = sprintf("%c", 39);
  gsub(quote, quote "\"" quote "\"" quote, text);
  return quote text quote;
}

# Notes one answer of stat: the device, inode, blocks, mode and path. A folder joins those that are still to be read.
function note(record,    f, id, key, kind, path) {
  split(record, f, " ");
  id = minor(f[1]);
  key = id ":" f[2];
  if (!(id in RAM) || !index("48", kind = substr(f[4], 1, 1)) || key in SEEN) return;
  SEEN[key];
  path = substr(record, length(f[1] f[2] f[3] f[4]) + 5);
  if (!(id in PLACE)) PLACE[id] = path;
  if (kind == 4) {
    FOLDER[++folders] = path == "/" ? "" : path;
    ON[folders] = id;
  } else {
    HELD[id] += f[3] / 2;
    if (f[3] >= 128) {
      SIZE[key] = f[3] / 2;
      NAME[key] = path;
    }
  }
}

# A name may hold line ends, but no path holds two slashes in a row, so those begin a record.
function stat_all(words,    command, line, record) {
  command = "exec stat -c \"//%d %i %b %f %n\"" words " 2>/dev/null";
  while ((command | getline line) > 0) {
    entries++;
    if (index(line, "//") != 1) record = record "\n" line;
    else {
      if (record != "") note(record);
      record = substr(line, 3);
    }
  }
  close(command);
  if (record != "") note(record);
}

BEGIN {
  mounts();
  for (i = 1; i <= MOUNTS; i++) {
    path = MOUNT[i];
    gsub(/\\040/, " ", path);
    words = words " " quoted(path);
  }
  if (MOUNTS) stat_all(words);
  words = "";
  for (id in PLACE) words = words " " quoted(PLACE[ID[++places] = id]);
  command = "exec stat -f -c \"%b %f %S\"" words " 2>/dev/null";
  while (places && (command | getline) > 0) USED[ID[++answers]] = $1 ? ($1 - $2) * $3 / 1024 : -1;
  if (answers != places) split("", USED);
  # One stat reads many folders. The walk has a bound, and the file system's own count covers what it leaves out.
  while (done < folders && entries < 20000) {
    for (words = ""; done < folders && length(words) < 6000; ) {
      path = quoted(FOLDER[++done]);
      if (USED[ON[done]] != "0") words = words " " path "/* " path "/.[!.]* " path "/..?*";
    }
    if (words != "") stat_all(words);
  }
  for (id in PLACE) {
    used = USED[id] > HELD[id] ? USED[id] : HELD[id];
    if (used > 0) print "mount", id, RAM[id], used, word(PLACE[id]);
  }
  while ((getline < "/proc/sysvipc/shm") > 0) if ($15 + 0 > 0) {
    SIZE["sysv:" $2] = $15 / 1024;
    NAME["sysv:" $2] = $1;
  }
  least = cutoff(SIZE, 40);
  for (key in SIZE) if (SIZE[key] > least) print "file", key, SIZE[key], word(NAME[key]);
}
