import java.time.Duration;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.StateRestoreListener;
import org.apache.kafka.streams.processor.StateStore;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.WindowStore;

/**
 * The Streams application that streams_test.go describes. Its arguments are the brokers, its state
 * folder and its commit interval. It prints each changelog that it restores, and from how many records.
 */
public final class Shop {
    // No record is late, so the results do not depend on the order of arrival.
    private static final Duration GRACE = Duration.ofDays(1);

    public static void main(String[] args) {
        var config = new Properties();
        config.put("bootstrap.servers", args[0]);
        config.put("state.dir", args[1]);
        config.put("commit.interval.ms", args[2]);
        config.put("application.id", "shop");
        config.put("processing.guarantee", "exactly_once_v2");
        config.put("default.key.serde", Serdes.StringSerde.class);
        config.put("default.value.serde", Serdes.StringSerde.class);
        // Every update is a result, so one that is lost or repeated shows.
        config.put("statestore.cache.max.bytes", 0);
        // Records leave before their commit does, so that a kill leaves some to abort.
        config.put("linger.ms", 5);
        // A killed instance is given up as soon as a broker allows.
        config.put("session.timeout.ms", 6000);
        config.put("heartbeat.interval.ms", 500);

        var streams = new KafkaStreams(topology(), config);
        streams.setStateListener((state, before) -> System.err.println("The shop is " + state));
        streams.setGlobalStateRestoreListener(new RestorePrinter());
        // A thread that is replaced would hide the error that ended it.
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }

    private static Topology topology() {
        var builder = new StreamsBuilder();
        KStream<String, String> orders = builder.stream("orders");
        KStream<String, String> payments = builder.stream("payments");
        var sales = orders.join(payments, (customer, amount) -> customer + " " + amount,
                JoinWindows.ofTimeDifferenceAndGrace(Duration.ofSeconds(10), GRACE));
        sales.to("sales");

        var byCustomer = sales
                .map((order, sale) -> KeyValue.pair(sale.split(" ")[0], sale.split(" ")[1]))
                .groupByKey(Grouped.as("by-customer"));
        byCustomer.aggregate(() -> "0 0", Shop::add, Shop.<KeyValueStore<Bytes, byte[]>>store("totals"))
                .toStream()
                .to("totals");
        byCustomer.windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), GRACE))
                .aggregate(() -> "0 0", Shop::add, Shop.<WindowStore<Bytes, byte[]>>store("minutes"))
                .toStream((windowed, tally) -> windowed.key() + "@" + windowed.window().start())
                .to("minutes");
        return builder.build();
    }

    /** A tally is a count and a sum. */
    private static String add(String customer, String amount, String tally) {
        var parts = tally.split(" ");
        return (Long.parseLong(parts[0]) + 1) + " " + (Long.parseLong(parts[1]) + Long.parseLong(amount));
    }

    private static <S extends StateStore> Materialized<String, String, S> store(String name) {
        return Materialized.<String, String, S>as(name).withLoggingEnabled(Map.of("max.compaction.lag.ms", "1"));
    }

    private static final class RestorePrinter implements StateRestoreListener {
        @Override
        public void onRestoreStart(TopicPartition changelog, String store, long start, long end) {}

        @Override
        public void onBatchRestored(TopicPartition changelog, String store, long end, long records) {}

        @Override
        public void onRestoreEnd(TopicPartition changelog, String store, long records) {
            System.out.println(changelog.topic() + " " + changelog.partition() + " " + records);
        }
    }
}
