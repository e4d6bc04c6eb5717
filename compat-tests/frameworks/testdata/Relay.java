import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives Kafka's Java client as migration_relays_test.go describes. */
public final class Relay {
    private static volatile boolean running = true;

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, e) -> fail(e));
        var reader = new Thread(() -> read(args[0], args[1]));
        reader.start();
        try (var producer = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", args[0]), new StringSerializer(), new StringSerializer())) {
            new BufferedReader(new InputStreamReader(System.in)).lines().forEach(line -> producer.send(new ProducerRecord<>(args[1], line, line), (stored, e) -> {
                if (e != null) {
                    fail(e);
                }
            }));
        }
        running = false;
    }

    private static void read(String brokers, String name) {
        var config = Map.<String, Object>of("bootstrap.servers", brokers, "group.id", name, "auto.offset.reset", "earliest", "enable.auto.commit", false);
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(name));
            while (running) {
                var records = consumer.poll(Duration.ofMillis(200));
                records.forEach(record -> System.out.println(record.value()));
                if (!records.isEmpty()) {
                    consumer.commitAsync();
                }
            }
        }
    }

    private static void fail(Throwable e) {
        e.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
