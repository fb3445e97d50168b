#!/usr/bin/env bash
# with_slurm.sh FOLDER COMMAND...: runs a command beside a SLURM of one node with stock settings.
# It needs root and Debian's apt. The packages are unpacked into FOLDER, not installed, and the
# daemons run in a network namespace of their own, so they meet no other cluster.
set -euo pipefail
mkdir -p "$1"
root=$(cd "$1" && pwd)

if [ ! -x "$root/usr/bin/sbatch" ]; then
    (cd "$root" && apt-get download libhwloc15 liblua5.1-0 libmunge2 munge \
        slurm-wlm-basic-plugins slurm-client slurmctld slurmd)
    for package in "$root"/*.deb; do dpkg -x "$package" "$root"; done
fi
[ -n "${VMC_IN_NAMESPACE:-}" ] || VMC_IN_NAMESPACE=1 exec unshare --net "$0" "$@"
shift

ip link set lo up
ip addr add 127.0.0.2/8 dev lo # Name lookups want an address besides 127.0.0.1.
state=$(mktemp -d)
chmod 755 "$state"
libraries=$(echo "$root"/usr/lib/*-linux-gnu)
export PATH=$root/usr/bin:$root/usr/sbin:$PATH SLURM_CONF=$state/slurm.conf
export LD_LIBRARY_PATH=$libraries:$libraries/slurm-wlm
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
AuthInfo=socket=$state/munge.sock,cred_expire=10
PluginDir=$libraries/slurm-wlm
PlugStackConfig=/dev/null
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/node.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MpiDefault=none
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES
END

mungekey --create --keyfile="$state/key"
munged --foreground --force --key-file="$state/key" --socket="$state/munge.sock" \
    --pid-file="$state/munge.pid" --seed-file="$state/seed" 2>"$state/munge.log" &
daemons=$!
sleep 1
slurmctld-wlm -D 2>"$state/controller.log" &
daemons="$! $daemons"
slurmd-wlm -D -d "$root/usr/sbin/slurmstepd-wlm" 2>"$state/node.log" &
daemons="$! $daemons"
trap 'scancel --user="$(id -un)"; sleep 2; kill $daemons; wait; rm -rf "$state"' EXIT
for _ in $(seq 30); do
    [ "$(sinfo --noheader --format=%t 2>/dev/null)" = idle ] && break
    sleep 1
done
"$@"
