# Runs a node of Apache Kafka from its Maven artifacts.

KAFKA_POM=$ROOT/scripts/kafka/pom.xml
# Named after the pom, so that a change to it fetches a fresh set.
KAFKA_JARS=$CACHE/kafka-$(cksum <"$KAFKA_POM" | cut -d' ' -f1)

fetch_kafka() {
  require mvn
  say "fetching Apache Kafka from Maven into $KAFKA_JARS"
  mvn --batch-mode --quiet --file "$KAFKA_POM" dependency:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$KAFKA_JARS" >&2
}

require_kafka() {
  require java
  install_once "$KAFKA_JARS" fetch_kafka || die "Kafka could not be fetched; see Maven's error above"
}

# kafka_java ARGS...: becomes a JVM with Kafka's jars. The default options trade peak speed for a
# quick start and a small heap.
kafka_java() {
  local options
  read -ra options <<<"${ERSTWHILE_DEV_JAVA_OPTIONS:--Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1}"
  exec java "${options[@]}" -XX:-UsePerfData -Djava.net.preferIPv4Stack=true \
    -Dorg.slf4j.simpleLogger.defaultLogLevel=warn \
    -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info \
    -Dorg.slf4j.simpleLogger.showDateTime=true -Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS \
    -cp "$KAFKA_JARS/*" "$@"
}

# kafka_settings PORT DIR
kafka_settings() {
  cat <<SETTINGS
process.roles=broker,controller
node.id=1
log.dirs=$2/data
listeners=PLAINTEXT://127.0.0.1:$1,CONTROLLER://127.0.0.1:$(($1 + 1))
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:$(($1 + 1))

# One node cannot replicate, and few partitions make the internal topics quick to create.
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1

# As on most production clusters, so that a topic nobody created shows up as an error.
auto.create.topics.enable=false

# Do not wait long for more consumers, a killed predecessor or an abandoned transaction.
group.initial.rebalance.delay.ms=0
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
transaction.abort.timed.out.transaction.cleanup.interval.ms=1000

# Do not hold a producer back between one transaction and its next.
add.partitions.to.txn.retry.backoff.ms=1

# Keep memory and disk small.
log.cleaner.dedupe.buffer.size=16777216
log.index.size.max.bytes=1048576

${ERSTWHILE_DEV_KAFKA_SETTINGS:-}
SETTINGS
}

# This shell becomes the JVM, so no trap of its own can clean up afterwards.
remove_after_exit() {
  (
    trap '' INT HUP TERM
    while kill -0 $$; do sleep 1; done
    rm -rf "$1"
  ) </dev/null >/dev/null 2>&1 &
}

run_kafka() {
  local port=${1:-9092} dir=${ERSTWHILE_DEV_KAFKA_DIR:-} taken
  if (($# > 1)) || [[ ! $port =~ ^[1-9][0-9]{0,4}$ ]] || ((port > 65534)); then
    die "usage: ./dev kafka [PORT], with a port from 1 to 65534"
  fi
  for taken in "$port" $((port + 1)); do
    if (: <>"/dev/tcp/127.0.0.1/$taken") 2>/dev/null; then
      die "port $taken is in use. Kafka needs PORT and the one after it: ./dev kafka PORT"
    fi
  done
  require_kafka

  if [[ -n $dir ]]; then
    mkdir -p "$dir"
  else
    dir=$(mktemp -d "${TMPDIR:-/tmp}/erstwhile-kafka.XXXXXX")
    remove_after_exit "$dir"
  fi
  kafka_settings "$port" "$dir" >"$dir/server.properties"
  if [[ ! -e $dir/data/meta.properties ]]; then
    local cluster_id
    cluster_id=${ERSTWHILE_DEV_KAFKA_CLUSTER_ID:-$(od -An -N11 -tx1 /dev/urandom | tr -d ' \n')}
    (kafka_java kafka.tools.StorageTool format --config "$dir/server.properties" \
      --cluster-id "$cluster_id") >/dev/null
  fi
  say "starting Kafka on 127.0.0.1:$port with its data in $dir. Ctrl-C stops it."
  kafka_java kafka.Kafka "$dir/server.properties"
}
