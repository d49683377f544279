# Each script here starts one real service on loopback, as root on Debian 12:
#   X.sh install|up|down STATE_DIR
# PORT is where it listens. Programs that Debian lacks are kept in TOOLS.
set -euo pipefail
verb=${1:?install, up or down}
D=$(realpath -m "${2:?state folder}")
shift 2
HERE=$(dirname "$(realpath "$0")")
TOOLS=${DCDASK_TOOLS:-$HOME/.cache/dcdask-services}/$(basename "$0" .sh)
mkdir -p "$D"
export DEBIAN_FRONTEND=noninteractive

from_debian() {  # PROGRAM PACKAGE...
  command -v "$1" >/dev/null && return
  shift
  apt-get update -qq
  apt-get -o DPkg::Lock::Timeout=300 install -y -qq --no-install-recommends "$@" >/dev/null
}

from_conda_forge() {  # PROGRAM PACKAGE...
  [ -x "$TOOLS/bin/$1" ] && return
  shift
  micromamba create -q -y -p "$TOOLS" -c conda-forge "$@"
}

start() {  # NAME COMMAND...
  local name=$1
  shift
  DCDASK_SERVICE=$D setsid "$@" </dev/null >>"$D/$name.log" 2>&1 &
  echo $! >"$D/$name.pid"
}

stop() {  # NAME [SIGNAL]: only a process that `start` started
  [ -s "$D/$1.pid" ] || return 0
  local pid
  pid=$(cat "$D/$1.pid")
  rm "$D/$1.pid"
  is_ours() { grep -qaF "DCDASK_SERVICE=$D" "/proc/$pid/environ" 2>/dev/null; }
  is_ours || return 0
  kill "-${2:-TERM}" "$pid"
  for _ in $(seq 200); do is_ours || return 0; sleep .1; done
  kill -KILL "$pid"
}

until_ok() {  # COMMAND...
  for _ in $(seq 400); do "$@" >/dev/null 2>&1 && return; sleep .2; done
  tail -n 20 "$D"/*.log >&2
  return 1
}

refuse_network() {
  [ -z "$(ip -o addr show scope global)" ] || { echo "$0 needs a network namespace with loopback only" >&2; exit 1; }
}
