# Bash completion for rpcrdma-stat.
# shellcheck shell=bash

_rpcrdma_stat() {
  local choices=''
  if [[ $3 =~ ^(-[ci]|--count|--interval)$ ]]; then
    :
  elif [[ $2 == -* ]]; then
    choices='--count --help --interval --json --prometheus --version -c -h -i'
  else
    choices=$("$1" 2>/dev/null | sed -nE 's/^[^ ].*, process ([0-9]+)(, stopped)?$/\1/p')
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$2")
}

complete -F _rpcrdma_stat rpcrdma-stat
