import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Drives Kafka's Java client, with every setting that a command does not name at its default.
 *
 * <pre>
 * Client BROKER produce TOPIC CODEC     writes the records on standard input, and prints each with its offset
 * Client BROKER consume TOPIC           prints partition 0, from its start to its end
 * Client BROKER member TOPIC GROUP      consumes in a group until standard input ends
 * </pre>
 *
 * A record is a line of JSON, with bytes in base64.
 */
public final class Client {
    record Header(String key, byte[] value) {}

    record Line(long offset, long timestamp, byte[] key, byte[] value, List<Header> headers) {}

    private static final ObjectMapper JSON = new ObjectMapper();
    private static final Duration POLL = Duration.ofMillis(100);

    public static void main(String[] args) throws Exception {
        Map<String, Object> config = new HashMap<>(Map.of("bootstrap.servers", args[0]));
        switch (args[1]) {
            case "produce" -> produce(config, args[2], args[3]);
            case "consume" -> consume(config, args[2]);
            case "member" -> member(config, args[2], args[3]);
            default -> throw new IllegalArgumentException("no such command: " + args[1]);
        }
    }

    private static void produce(Map<String, Object> config, String topic, String codec) throws Exception {
        config.put("compression.type", codec);
        List<Line> lines = JSON.readerFor(Line.class).<Line>readValues(System.in).readAll();
        try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
            List<Future<RecordMetadata>> answers = new ArrayList<>();
            for (Line line : lines) {
                var record = new ProducerRecord<>(topic, null, line.timestamp(), line.key(), line.value());
                if (line.headers() != null) {
                    line.headers().forEach(header -> record.headers().add(header.key(), header.value()));
                }
                answers.add(producer.send(record));
            }
            for (int i = 0; i < lines.size(); i++) {
                Line line = lines.get(i);
                RecordMetadata answer = answers.get(i).get();
                print(new Line(answer.offset(), answer.timestamp(), line.key(), line.value(), line.headers()));
            }
        }
    }

    private static void consume(Map<String, Object> config, String topic) throws IOException {
        try (var consumer = consumer(config)) {
            var partition = new TopicPartition(topic, 0);
            consumer.assign(List.of(partition));
            consumer.seekToBeginning(List.of(partition));
            long end = consumer.endOffsets(List.of(partition)).get(partition);
            while (consumer.position(partition) < end) {
                for (ConsumerRecord<byte[], byte[]> record : consumer.poll(POLL)) {
                    List<Header> headers = new ArrayList<>();
                    record.headers().forEach(header -> headers.add(new Header(header.key(), header.value())));
                    print(new Line(record.offset(), record.timestamp(), record.key(), record.value(), headers.isEmpty() ? null : headers));
                }
            }
        }
    }

    private static void member(Map<String, Object> config, String topic, String group) {
        config.put("group.id", group);
        config.put("auto.offset.reset", "earliest");
        CompletableFuture<Void> inputEnded = CompletableFuture.runAsync(Client::awaitEndOfInput);
        try (var consumer = consumer(config)) {
            consumer.subscribe(List.of(topic), new ConsumerRebalanceListener() {
                @Override
                public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
                    partitions.forEach(partition -> System.out.println("assigned " + partition.partition()));
                }

                @Override
                public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
                    partitions.forEach(partition -> System.out.println("revoked " + partition.partition()));
                }
            });
            while (!inputEnded.isDone()) {
                consumer.poll(POLL).forEach(record -> System.out.println("read " + record.partition() + " " + record.offset()));
            }
        }
    }

    private static KafkaConsumer<byte[], byte[]> consumer(Map<String, Object> config) {
        return new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private static void awaitEndOfInput() {
        try {
            System.in.readAllBytes();
        } catch (IOException e) {
            e.printStackTrace();
        }
    }

    private static void print(Line line) throws IOException {
        System.out.write(JSON.writeValueAsBytes(line));
        System.out.println();
    }
}
