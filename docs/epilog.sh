#!/bin/sh
# A Slurm Epilog that logs one line for a job that lost processes on this node. It needs jq.
PATH=/usr/local/bin:/usr/bin:/bin
record=/var/log/oom-detect/kills.jsonl

note=$(oom-detect explain --json --job "$SLURM_JOB_ID" --node "$SLURMD_NODENAME" "$record.1" "$record" 2>/dev/null |
    jq -rs 'select(length > 0) | "oom_kills=\(length) cause=\(.[0].cause) node=\(.[0].node)"')
if [ -n "$note" ]; then
    logger -t oom-epilog "job=$SLURM_JOB_ID $note"
fi
oom-detect epilog
# An epilog that fails drains the node.
exit 0
