# Sourced by the other scripts: finds the checkout and puts the project's tools on PATH.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
cores=$(nproc)

# Outside the checkout, so that clones share the tools and a checkout's path may hold a space.
ACTORFLOW_CACHE=$(realpath -ms "${ACTORFLOW_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/actorflow}")
export ACTORFLOW_CACHE
prefix=$ACTORFLOW_CACHE/env
test_prefix=$ACTORFLOW_CACHE/test-env

export PATH=$prefix/bin:$PATH
export PYTHONPATH=$root/build/python${PYTHONPATH:+:$PYTHONPATH}
export PYTHONNOUSERSITE=1
