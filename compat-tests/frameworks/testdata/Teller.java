import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives Kafka's Java client, 2.8 or later, as bank_tellers_test.go describes. */
public final class Teller {
    private static final String LEDGER = "ledger";

    public static void main(String[] args) {
        try {
            switch (args[1]) {
                case "write" -> write(args[0], args[2]);
                case "read" -> read(args[0], Integer.parseInt(args[2]));
                default -> throw new IllegalArgumentException("no such use: " + args[1]);
            }
        } catch (Exception e) {
            e.printStackTrace();
            System.exit(1);
        }
    }

    private static void write(String brokers, String id) throws Exception {
        var producer = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", brokers, "transactional.id", id),
                new StringSerializer(), new StringSerializer());
        var group = consumer(Map.of("bootstrap.servers", brokers, "group.id", id)).groupMetadata();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        List<Future<?>> sent = new ArrayList<>();
        for (String line; (line = input.readLine()) != null; ) {
            var words = line.split(" ");
            switch (words[0]) {
                case "init" -> producer.initTransactions();
                case "begin" -> producer.beginTransaction();
                case "send" -> sent.add(producer.send(new ProducerRecord<>(LEDGER, Integer.valueOf(words[1]), words[2], words[3])));
                case "flush" -> {
                    producer.flush();
                    for (var record : sent) {
                        record.get();
                    }
                    sent.clear();
                }
                case "offset" -> producer.sendOffsetsToTransaction(
                        Map.of(new TopicPartition(LEDGER, 0), new OffsetAndMetadata(Long.parseLong(words[1]))), group);
                case "commit" -> producer.commitTransaction();
                case "abort" -> producer.abortTransaction();
                default -> throw new IllegalArgumentException("no such step: " + line);
            }
            System.out.println("ok");
        }
    }

    private static void read(String brokers, int partitions) {
        var consumer = consumer(Map.of("bootstrap.servers", brokers, "isolation.level", "read_committed", "auto.offset.reset", "none"));
        var all = new ArrayList<TopicPartition>();
        for (int partition = 0; partition < partitions; partition++) {
            all.add(new TopicPartition(LEDGER, partition));
        }
        consumer.assign(all);
        all.forEach(partition -> consumer.seek(partition, 0));
        while (true) {
            for (var record : consumer.poll(Duration.ofSeconds(1))) {
                System.out.println(record.partition() + " " + record.key() + " " + record.value());
            }
        }
    }

    private static KafkaConsumer<String, String> consumer(Map<String, Object> config) {
        return new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
    }
}
