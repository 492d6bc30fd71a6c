# shellcheck shell=bash
# shellcheck disable=SC2034 # The scripts that source this file read its variables.
# The cluster's addresses, and the node's side of its network. Each list is comma-separated, primary family first.

IP_FAMILY=${CLUSTER_IP_FAMILY:-ipv4}
NODE_NAME=node1
NODE_IPV4=10.99.0.1
NODE_IPV6=fd00:99::1
case $IP_FAMILY in
  ipv4)
    NODE_IPS=$NODE_IPV4
    POD_RANGES=10.244.0.0/22
    SERVICE_RANGES=10.96.0.0/16
    API_SERVICE_IP=10.96.0.1
    ;;
  ipv6)
    NODE_IPS=$NODE_IPV6,$NODE_IPV4
    POD_RANGES=fd00:244::/112,10.244.0.0/22
    SERVICE_RANGES=fd00:96::/112,10.96.0.0/16
    API_SERVICE_IP=fd00:96::1
    ;;
  *) die "CLUSTER_IP_FAMILY must be ipv4 or ipv6, not '$IP_FAMILY'" ;;
esac
NODE_IP=${NODE_IPS%%,*}

# Both ends of eth0 stay in this namespace, so the default route leads nowhere. Service addresses need one to match.
configure_network() {
  echo "$NODE_NAME" >/proc/sys/kernel/hostname
  ip link set lo up
  if [[ $IP_FAMILY == ipv6 ]]; then
    # Duplicate address detection would hold every new link back for a second or two.
    sysctl -qw net.ipv6.conf.{all,default}.accept_dad=0 net.ipv6.conf.all.forwarding=1
  fi
  ip link add eth0 type veth peer name void
  ip link set void up
  ip link set eth0 up
  ip address add "$NODE_IPV4/24" dev eth0
  ip route add default dev eth0
  sysctl -qw net.ipv4.ip_forward=1
  if [[ $IP_FAMILY == ipv6 ]]; then
    ip address add "$NODE_IPV6/64" dev eth0
    ip -6 route add default dev eth0
  fi
}
