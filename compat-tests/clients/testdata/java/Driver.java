import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.DescribeTopicsResult;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Drives Kafka's Java client, 2.8 or later, as driver_test.go describes. */
public final class Driver {
    record Header(String key, byte[] value) {}

    record Line(long offset, long timestamp, byte[] key, byte[] value, List<Header> headers) {}

    record Request(String call, String topic, String group, String codec, String config, String value, int count, long offset, List<Line> records) {}

    private static final ObjectMapper JSON = new ObjectMapper();
    private static final Duration POLL = Duration.ofMillis(100);

    private final String broker;

    private Driver(String broker) {
        this.broker = broker;
    }

    public static void main(String[] args) throws Exception {
        var driver = new Driver(args[0]);
        switch (args[1]) {
            case "calls" -> driver.answerCalls();
            case "member" -> driver.member(args[2], args[3], args[4]);
            default -> throw new IllegalArgumentException("no such use: " + args[1]);
        }
    }

    private void member(String topic, String group, String protocol) {
        var inputEnded = new FutureTask<>(System.in::readAllBytes);
        var watcher = new Thread(inputEnded);
        watcher.setDaemon(true);
        watcher.start();
        var config = config("group.id", group);
        config.put("auto.offset.reset", "earliest");
        if (!protocol.equals("classic")) {
            config.put("group.protocol", protocol);
        }
        try (var consumer = consumer(config)) {
            consumer.subscribe(List.of(topic));
            while (!inputEnded.isDone()) {
                consumer.poll(POLL).forEach(record -> System.out.println(record.partition() + " " + record.offset()));
            }
        }
    }

    private void answerCalls() throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", broker))) {
            for (String line; (line = input.readLine()) != null; ) {
                try {
                    print(answer(admin, JSON.readValue(line, Request.class)));
                } catch (ExecutionException e) {
                    print(Map.of("error", e.getCause().toString(), "code", Errors.forException(e.getCause()).code()));
                }
            }
        }
    }

    private Map<String, ?> answer(Admin admin, Request r) throws Exception {
        var first = new TopicPartition(r.topic(), 0);
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, r.topic());
        return switch (r.call()) {
            case "produce" -> produce(r);
            case "consume" -> Map.of("records", consume(first, r.count()));
            case "listBrokers" -> Map.of("names", admin.describeCluster().nodes().get().stream().map(node -> node.host() + ":" + node.port()).toList());
            case "listTopics" -> Map.of("names", admin.listTopics().names().get());
            case "createTopic" -> done(admin.createTopics(List.of(new NewTopic(r.topic(), r.count(), (short) 1).configs(Map.of(r.config(), r.value())))).all());
            case "describeTopic" -> Map.of("leaders", describeTopic(admin, r.topic()).partitions().stream().map(p -> p.leader().id()).toList());
            case "addPartitions" -> done(admin.createPartitions(Map.of(r.topic(), NewPartitions.increaseTo(r.count()))).all());
            case "describeConfig" -> Map.of("value", admin.describeConfigs(List.of(resource)).all().get().get(resource).get(r.config()).value());
            case "alterConfig" -> {
                var change = new AlterConfigOp(new ConfigEntry(r.config(), r.value()), AlterConfigOp.OpType.SET);
                yield done(admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all());
            }
            case "deleteRecords" -> done(admin.deleteRecords(Map.of(first, RecordsToDelete.beforeOffset(r.offset()))).all());
            case "deleteTopic" -> done(admin.deleteTopics(List.of(r.topic())).all());
            case "listGroups" -> Map.of("names", admin.listConsumerGroups().all().get().stream().map(group -> group.groupId()).toList());
            case "describeGroup" -> {
                var group = admin.describeConsumerGroups(List.of(r.group())).all().get().get(r.group());
                var shares = group.members().stream().map(m -> m.assignment().topicPartitions().stream().map(TopicPartition::partition).toList());
                yield Map.of("state", group.state().toString(), "shares", shares.toList());
            }
            case "listOffsets" -> {
                var offsets = new HashMap<Integer, Long>();
                admin.listConsumerGroupOffsets(r.group()).partitionsToOffsetAndMetadata().get().forEach((p, commit) -> offsets.put(p.partition(), commit.offset()));
                yield Map.of("offsets", offsets);
            }
            case "alterOffset" -> done(admin.alterConsumerGroupOffsets(r.group(), Map.of(first, new OffsetAndMetadata(r.offset()))).all());
            case "deleteOffset" -> done(admin.deleteConsumerGroupOffsets(r.group(), Set.of(first)).all());
            case "deleteGroup" -> done(admin.deleteConsumerGroups(List.of(r.group())).all());
            default -> throw new IllegalArgumentException("no such call: " + r.call());
        };
    }

    private Map<String, ?> produce(Request r) throws ExecutionException, InterruptedException {
        try (var producer = new KafkaProducer<>(config("compression.type", r.codec()), new ByteArraySerializer(), new ByteArraySerializer())) {
            List<Future<RecordMetadata>> acknowledgements = new ArrayList<>();
            for (Line line : r.records()) {
                var record = new ProducerRecord<>(r.topic(), null, line.timestamp(), line.key(), line.value());
                if (line.headers() != null) {
                    line.headers().forEach(header -> record.headers().add(header.key(), header.value()));
                }
                acknowledgements.add(producer.send(record));
            }
            for (var acknowledgement : acknowledgements) {
                acknowledgement.get();
            }
        }
        return Map.of();
    }

    private List<Line> consume(TopicPartition partition, int count) {
        List<Line> lines = new ArrayList<>();
        try (var consumer = consumer(config("auto.offset.reset", "earliest"))) {
            consumer.assign(List.of(partition));
            while (lines.size() < count) {
                for (var record : consumer.poll(POLL)) {
                    List<Header> headers = new ArrayList<>();
                    record.headers().forEach(header -> headers.add(new Header(header.key(), header.value())));
                    lines.add(new Line(record.offset(), record.timestamp(), record.key(), record.value(), headers.isEmpty() ? null : headers));
                }
            }
        }
        return lines;
    }

    /** No method of the result is in both 2.8 and 4. */
    private static TopicDescription describeTopic(Admin admin, String topic) throws Exception {
        var result = admin.describeTopics(List.of(topic));
        for (var method : DescribeTopicsResult.class.getMethods()) {
            if (Set.of("all", "allTopicNames").contains(method.getName())) {
                var described = (Map<?, ?>) ((Future<?>) method.invoke(result)).get();
                return (TopicDescription) described.get(topic);
            }
        }
        throw new NoSuchMethodException("DescribeTopicsResult.allTopicNames");
    }

    private Map<String, Object> config(String name, String value) {
        return new HashMap<>(Map.of("bootstrap.servers", broker, name, value));
    }

    private static KafkaConsumer<byte[], byte[]> consumer(Map<String, Object> config) {
        return new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private static Map<String, ?> done(Future<Void> outcome) throws ExecutionException, InterruptedException {
        outcome.get();
        return Map.of();
    }

    private static void print(Map<String, ?> answer) throws IOException {
        System.out.write(JSON.writeValueAsBytes(answer));
        System.out.println();
    }
}
