# Bash completion for rdma_rpcping.
# shellcheck shell=bash

# What may follow the last comma of -o. The program itself knows the keys and their values.
_rdma_rpcping_options() {
  local program=$1 item=${2##*,} line
  while read -r line; do
    if [[ $item != *=* && $line =~ ^([a-z_]+=) ]]; then
      echo "${2%"$item"}${BASH_REMATCH[1]}"
    elif [[ $line =~ ^"${item%%=*}"=.*\(([a-z]+(, [a-z]+)+)\)$ ]]; then
      echo "${BASH_REMATCH[1]//,/}"
    fi
  done < <("$program" -o help 2>/dev/null)
}

_rdma_rpcping() {
  # Bash splits words at = and :, so we take ours from the line.
  local line=${COMP_LINE:0:COMP_POINT} words word previous=$1 current='' operands=0 choices=''
  local takes_value='^(-[ciWo]|--(duration|op|size|depth|tcp))$'
  read -ra words <<<"$line"
  if [[ $line != *' ' ]]; then
    current=${words[-1]}
    unset 'words[-1]'
  fi
  for word in "${words[@]:1}"; do
    [[ $word == -* || $previous =~ $takes_value ]] || ((++operands))
    previous=$word
  done

  if [[ $previous == -o ]]; then
    choices=$(_rdma_rpcping_options "$1" "$current")
    compopt -o nospace 2>/dev/null
  elif [[ $previous == --op ]]; then
    choices='null read write echo'
  elif [[ $previous =~ $takes_value ]]; then
    :
  elif [[ $current == -* ]]; then
    choices='-4 -6 -W -c -i -o -q --depth --devices --duration --help --json --listen --op --size
      --sweep --tcp --verify --version'
  elif ((operands == 0)); then
    choices=$(compgen -A hostname)
  elif ((operands == 1)); then
    choices=$(getent rpc | cut -d ' ' -f 1)
  fi
  COMPREPLY=()
  read -rd '' -a words <<<"$choices"
  for word in "${words[@]}"; do
    # Bash replaces only what follows the last =.
    if [[ $word == "$current"* ]]; then
      COMPREPLY+=("${word#"${current%"${current##*=}"}"}")
    elif [[ $current == *=* && $word == "${current##*=}"* ]]; then
      COMPREPLY+=("$word")
    fi
  done
}

complete -F _rdma_rpcping rdma_rpcping
