# Prints "unchanged", or fails if the code of a listed file has changed. Comments, blanks and line ends do not count.
function code(file, comment_or_literal,    line, text, kept) {
  while ((getline line <file) > 0) text = text line "\n"
  close(file)
  gsub(/\r\n?/, "\n", text); gsub(/\\\n/, "", text)
  for (; match(text, comment_or_literal); text = substr(text, RSTART + RLENGTH))
    kept = kept substr(text, 1, RSTART - 1 + (substr(text, RSTART, 1) ~ /["']/ ? RLENGTH : 0))
  text = kept text
  gsub(/#[^\n]*/, "&#", text)  # where a directive ends counts
  return text
}
BEGIN { for (i = 33; i < 127; i++) ascii[sprintf("%c", i)] = i; makefile = code("Makefile", "#[^\n]*") }
{
  sub(/\r/, ""); file = substr($0, length($1) + 2)
  sum = index(makefile, substr(file, index(file, "/"))) > 0  # no other file has taken its place
  text = code(file, "\"([^\"\\\\\n]|\\\\.)*\"|'([^'\\\\\n]|\\\\.)'|//[^\n]*|/[*]([^*]|[*]+[^*/])*[*]+/")
  for (i = split(text, letter, ""); i; i--) if (letter[i] in ascii) sum = (sum * 131 + ascii[letter[i]]) % 2147483647
  if (sum != $1) changed = changed file " "
}
END {
  advice = "changed since the memory plan was made. Revert its patch (patch -R -p1), and run devprof shrink again"
  print (changed ? changed advice : "unchanged")
  exit (changed != "")
}
