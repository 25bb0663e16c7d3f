# Copies the second file, with the table of options from the first in place of @OPTIONS@.
BEGIN { FS = " \\| " }

NR == FNR && NF == 4 && /^\| `/ {
  gsub(/^\| |`| \|$/, "")
  gsub(/_/, "\\_")
  options = options sprintf("*%s*=%s (%s)\n\t%s.\n\n", $1, $2, $3, $4)
}

NR != FNR { printf "%s", $0 == "@OPTIONS@" ? options : $0 "\n" }
