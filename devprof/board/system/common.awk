# The functions that the other programs share. Each program gets those that it calls.
# A program is sent as one line, so every statement ends with a semicolon, and none may hold a single quote.
# BusyBox is slow at regular expressions, so a test that every line meets goes by index.
# Parameters after the wide gap are local variables. Sizes are KiB.

# Returns text as one word of plain ASCII, with %XX for any other byte, so that no name can forge a line.
function word(text,    i, c, out) {
  if (length(text) < 200 && text !~ /[^&-z]/) return text;
  if (!(" " in HEX)) for (i = 1; i < 256; i++) HEX[sprintf("%c", i)] = sprintf("%%%02X", i);
  for (i = length(text); i && length(out) < 200; i--) out = ((c = substr(text, i, 1)) ~ /[&-z]/ ? c : HEX[c]) out;
  return (i ? "..." : "") out;
}

function hex(text,    i, n) {
  for (i = 1; i <= length(text); i++) n = n * 16 + index("123456789abcdef", substr(text, i, 1));
  return n;
}

# Returns the size above which no more than `most` of the sizes lie.
function cutoff(sizes, most,    least, key, n) {
  for (least = 0; 1; least = least * 1.2 + 4) {
    n = 0;
    for (key in sizes) n += sizes[key] > least;
    if (n <= most) return least;
  }
}

# Returns the minor number of a file system's device as stat gives it. All that lie in RAM have the major number 0.
function minor(device) {
  return int(device / 256) % 4096 ? -1 : device % 256 + int(device / 1048576) * 256;
}

# Fills RAM with the kind of each file system in RAM, by minor number, and MOUNT with the places that show them.
function mounts(    file, kind, id) {
  file = "/proc/self/mountinfo";
  while ((getline < file) > 0) {
    kind = $(NF - 2);
    id = substr($3, 3) + 0;
    if (kind ~ /^(tmp|devtmp|ram|root)fs$/ && ($4 == "/" || !(id in RAM))) {
      RAM[id] = kind ~ /tmp/ || $NF ~ /size=/ ? "tmpfs" : "ramfs";
      MOUNT[++MOUNTS] = $5;
    }
  }
}

# Says whether a mapping of this path is a driver's buffer, and not registers or shared memory.
function is_buffer(path) {
  return path ~ /^(\/dev\/|\/dmabuf|anon_inode:dmabuf)/ && path !~ /^\/dev\/(shm\/|zero|huge|ashmem|mem|uio|gpiomem)/;
}
