# Prints "unchanged", or fails if the code of a listed file or the shape of a weight has changed, or if another file
# could take the place of listed code. Comments, blanks and line ends do not count.
function code(file, comment_or_literal,    line, text, kept) {
  while ((getline line <file) > 0) text = text line "\n"
  close(file); gsub(/\r\n?/, "\n", text); gsub(/\\\n/, "", text)
  for (; match(text, comment_or_literal); text = substr(text, RSTART + RLENGTH))
    kept = kept substr(text, 1, RSTART - 1 + (substr(text, RSTART, 1) ~ /["']/ ? RLENGTH : 0))
  text = kept text; gsub(/#[^\n]*/, "&#", text)  # where a directive ends counts
  return text
}
function checksum(text, sum,    i, letter) {
  for (i = split(text, letter, ""); i; i--) if (letter[i] in ascii) sum = (sum * 131 + ascii[letter[i]]) % 2147483647
  return sum
}
function base(file) { sub(/.*\//, "", file); return file }
BEGIN {
  for (i = 33; i < 127; i++) ascii[sprintf("%c", i)] = i; makefile = code("Makefile", "#[^\n]*")
  cpp = "\"([^\"\\\\\n]|\\\\.)*\"|'([^'\\\\\n]|\\\\.)'|//[^\n]*|/[*]([^*]|[*]+[^*/])*[*]+/"
}
{ sub(/\r/, ""); file = substr($0, length($1) + 2) }
$1 == "shapes" { shapes = $2; names = "(" $4 ")"; next }
{
  listed[file]; text = code(file, cpp); known[text]; if (file !~ /\.c(c|pp|xx)?$/) header[base(file)]
  named = index(makefile, substr(file, index(file, "/"))) > 0  # no other file has taken its place
  if (checksum(text, named) != $1) changed = changed file " "
}
END {
  definition = "[A-Za-z0-9_>*&:][ \t\n*&:]+" names "[ \t\n]*(<[^;{}]*>)?[ \t\n]*[(][^;{}]*[)][ \t\na-z]*[{]"
  while (names && ("find -L . -name '.?*' -prune -o -type f -print 2>/dev/null" | getline file) > 0) {
    file = substr(file, 3); found++
    if (file in listed || file !~ /\.(c|cc|cpp|cxx|h|hh|hpp|inc|inl)$/) continue
    for (suspect = hides = base(file) in header; (getline line <file) > 0; suspect += line ~ names) {
      if (in_shape += (file ~ /^src\/inputs\// && line ~ /_shape[][0-9 ]*=/)) shapes -= checksum(line, 0)
      if (index(line, ";")) in_shape = 0
    }
    close(file)
    if (!suspect || (text = code(file, cpp)) in known) continue
    if (hides || text ~ definition || text ~ ("define[ \t]+" names "[ \t(]")) changed = changed file " "
  }
  if (!found || shapes) changed = changed (found ? "a shape in src/inputs " : "the list of files ")
  if (makefile ~ ("-D *" names "=|--wrap[=,][A-Za-z0-9_]*" names "|no-access-control")) changed = changed "Makefile "
  advice = "changed since the memory plan was made. Revert its patch (patch -R -p1), and run devprof shrink again"
  print (changed ? changed advice : "unchanged"); exit (changed != "")
}
