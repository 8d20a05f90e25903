#!/bin/sh
# Stands in for sbatch, squeue, scancel and scontrol, by the name under which it is called.
#
# The queue of each cluster is the file $MOCK/CLUSTER, with the id and owner of a job on each line.
# No job runs by itself. One that has been listed three times runs then, and leaves the queue.
# The cluster `far` allows arrays of two tasks, and `near` is the local one.
tool=${0##*/}
clusters=${SLURM_CLUSTERS-}
[ "$tool" != sbatch ] || clusters=${SLURM_CLUSTERS-${SBATCH_CLUSTERS-}}
array=${SBATCH_ARRAY_INX-} wait=${SBATCH_WAIT-} owner=me quiet= mine= after= ids=
while [ $# -gt 0 ]; do
    case $1 in
    --clusters=*) clusters=${1#*=} ;;
    -M) clusters=$2 && shift ;;
    --array=*) array=${1#*=} ;;
    --dependency=*) after=${1##*:} ;;
    --uid=*) owner=${1#*=} ;;
    --quiet | -Q*) quiet=1 ;;
    --wait | -W*) wait=1 ;;
    --me) mine=1 ;;
    [0-9]*) ids="$ids $1" ;;
    esac
    shift
done
fail() {
    echo "$tool: error: $1" >&2
    exit 1
}
count=$(cat "$MOCK/submitted" | wc -l)
case $clusters in
*,*)
    [ "$tool" = sbatch ] || fail "only one cluster can be used at a time"
    # Whichever can start the job first.
    [ $((count % 2)) = 0 ] && cluster=${clusters%,*} || cluster=${clusters#*,}
    ;;
*) cluster=${clusters:-near} ;;
esac
[ "$cluster" = far ] && size=2 || size=1001
queue=$MOCK/$cluster
touch "$queue"

case $tool in
scontrol) echo "MaxArraySize            = $size" ;;
sbatch)
    [ -z "$wait" ] || fail "it would block until the job ends"
    [ "$count" != "${MOCK_LIMIT-}" ] || fail "the limit on jobs is reached"
    [ -z "$array" ] || [ "${array#*-}" -lt $size ] || fail "invalid job array"
    [ -z "$after" ] || grep -q "^$after " "$queue" || fail "job dependency problem"
    [ -z "$after" ] || [ -z "$array" ] || fail "the merge job is an array"
    id=$((100 + count))
    { echo "for SLURM_ARRAY_TASK_ID in $(seq -s ' ' 0 "$((${array#*-} + 0))"); do ("
      echo "export SLURM_ARRAY_TASK_ID" && cat && echo "); done"; } > "$MOCK/$id.sh"
    echo "$id" >> "$MOCK/submitted"
    echo "$id $owner" >> "$queue"
    [ -n "$quiet" ] || echo "$id${clusters:+;$cluster}"
    echo "Your account has 12 hours left."
    ;;
squeue)
    [ -z "$clusters" ] || echo "CLUSTER: $cluster"
    if env | grep -qE '^SQUEUE_(ACCOUNT|LICENSES|NAMES|PARTITION|QOS|STATES|USERS)='; then exit; fi
    for id in $(grep "${mine:+ me}$" "$queue" | cut -d ' ' -f 1); do
        echo "$id" | tee -a "$MOCK/listed"
        [ "$(grep -c "^$id$" "$MOCK/listed")" = 3 ] || continue
        sh "$MOCK/$id.sh" >&2
        sed -i "/^$id /d" "$queue"
    done
    ;;
scancel)
    if env | grep -qE '^SCANCEL_(ACCOUNT|NAME|PARTITION|QOS|STATE|USER|WCKEY)='; then exit; fi
    for id in $ids; do sed -i "/^$id /d" "$queue"; done
    ;;
esac
