import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayDeque;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.Future;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Kafka's Java clients for load_java_test.go. Each line of output is an event of the history, in JSON. */
public final class Load {
    private static final List<TopicPartition> SHARED = List.of(
            new TopicPartition("keyed", 0), new TopicPartition("keyed", 1), new TopicPartition("expiring", 0),
            new TopicPartition("kept", 0), new TopicPartition("kept", 1), new TopicPartition("kept", 2));
    private static final TopicPartition COPIED = new TopicPartition("copied", 0);
    private static final Duration POLL = Duration.ofMillis(500);
    /** A call that took this long may have been repeated, and its first attempt may be yet to arrive. */
    private static final long SLOW_CALL_MICROS = 500_000;
    /** A broker knows a retry of only so many. The client limits each connection to them, but not each partition. */
    private static final int REMEMBERED_BATCHES = 5;

    private static final AtomicLong clock = new AtomicLong();
    private static final AtomicLong numbers = new AtomicLong();
    private static volatile boolean running = true;
    private static String brokers;

    public static void main(String[] args) throws Exception {
        brokers = args[0];
        Thread.setDefaultUncaughtExceptionHandler((thread, e) -> say("Unexpected", e));
        for (Runnable client : List.<Runnable>of(Load::produce, Load::follow, () -> copy("copier1"), () -> copy("copier2"))) {
            new Thread(client).start();
        }
        System.in.readAllBytes();
        running = false;
    }

    private static void produce() {
        var sinceOldestUnanswered = new HashMap<TopicPartition, Queue<Future<?>>>();
        try (var producer = producer(Map.of("compression.type", "lz4"))) {
            while (rest()) {
                for (var partition : SHARED) {
                    var sends = sinceOldestUnanswered.computeIfAbsent(partition, p -> new ArrayDeque<>());
                    while (!sends.isEmpty() && sends.peek().isDone()) {
                        sends.remove();
                    }
                    if (sends.size() < REMEMBERED_BATCHES) {
                        sends.add(send(producer, "java " + name(partition), partition, ""));
                    }
                }
            }
        }
    }

    private static Future<?> send(KafkaProducer<String, String> producer, String client, TopicPartition to, String transaction) {
        long began = now();
        var value = "java " + numbers.incrementAndGet();
        var key = String.valueOf(ThreadLocalRandom.current().nextInt(200));
        var order = transaction.isEmpty() ? "java" : "";
        return producer.send(new ProducerRecord<>(to.topic(), to.partition(), key, value), (stored, e) -> {
            event(began, client, "Send", "'Partition':'%s','Value':'%s','Key':'%s','Producer':'%s','Transaction':'%s','Outcome':'%s','Offset':%d",
                    name(to), value, key, order, transaction, e == null ? "done" : "unknown", stored.offset());
            if (e != null && transaction.isEmpty() && !(e instanceof TimeoutException)) {
                say("Unexpected", e);
            }
        });
    }

    /** Reads in a group of the new protocol, and commits what it has read. */
    private static void follow() {
        var positions = new HashMap<TopicPartition, Long>();
        try (var consumer = consumer(Map.of("group.id", "followers", "group.protocol", "consumer"))) {
            consumer.subscribe(List.of("kept"), new ConsumerRebalanceListener() {
                public void onPartitionsRevoked(Collection<TopicPartition> partitions) {}

                public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
                    positions.keySet().removeAll(partitions);
                }
            });
            while (rest()) {
                long began = now();
                var polled = consumer.poll(POLL);
                for (var partition : polled.partitions()) {
                    var records = polled.records(partition);
                    long from = positions.getOrDefault(partition, records.get(0).offset());
                    positions.put(partition, notePoll(began, partition, from, records));
                }
                polled.partitions().forEach(partition -> commit(consumer, partition, positions.get(partition)));
            }
        }
    }

    private static void commit(KafkaConsumer<String, String> consumer, TopicPartition partition, long offset) {
        final var commit = "'Group':'followers','Partition':'%s','Offset':%d,'Outcome':'%s'";
        long began = now();
        boolean settled = false;
        try {
            consumer.commitSync(Map.of(partition, new OffsetAndMetadata(offset)));
            event(began, "followers " + name(partition), "Commit", commit, name(partition), offset, "done");
            settled = now() - began < SLOW_CALL_MICROS;
        } catch (KafkaException e) {
            say("Note", e);
        }
        if (!settled) {
            event(began, "", "Commit", commit, name(partition), offset, "unknown");
        }
    }

    /** Consumes and produces exactly once. After any failure it starts anew, as an application would. */
    private static void copy(String id) {
        while (running) {
            var producer = producer(Map.of("transactional.id", id, "transaction.timeout.ms", 10_000, "delivery.timeout.ms", 10_000, "max.block.ms", 10_000));
            try (var consumer = consumer(Map.of("group.id", "copiers", "session.timeout.ms", 6000, "heartbeat.interval.ms", 1000, "max.poll.interval.ms", 15_000))) {
                producer.initTransactions();
                consumer.subscribe(List.of("kept"));
                while (rest()) {
                    copyOnce(consumer, producer);
                }
            } catch (KafkaException | IllegalStateException e) {
                say("Note", e);
            } finally {
                producer.close(Duration.ZERO);
            }
        }
    }

    private static void copyOnce(KafkaConsumer<String, String> consumer, KafkaProducer<String, String> producer) {
        long began = now();
        var polled = consumer.poll(POLL);
        if (polled.isEmpty()) {
            return;
        }
        var transaction = "copy " + numbers.incrementAndGet();
        var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
        producer.beginTransaction();
        for (var partition : polled.partitions()) {
            long from = polled.records(partition).get(0).offset();
            long next = notePoll(began, partition, from, polled.records(partition));
            offsets.put(partition, new OffsetAndMetadata(next));
            event(now(), "", "Commit", "'Group':'copiers','Partition':'%s','From':%d,'Offset':%d,'Transaction':'%s','Outcome':'unknown'",
                    name(partition), from, next, transaction);
            send(producer, "copiers", COPIED, transaction);
        }
        producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
        var outcome = "unknown";
        long ending = now();
        try {
            producer.commitTransaction();
            outcome = "done";
        } finally {
            event(ending, "copiers", "Ending", "'Transaction':'%s','Commit':true,'Outcome':'%s'", transaction, outcome);
        }
    }

    /** Returns the offset after the records. */
    private static long notePoll(long began, TopicPartition partition, long from, List<ConsumerRecord<String, String>> records) {
        long next = records.get(records.size() - 1).offset() + 1;
        var listed = records.stream().map(r -> "{'Offset':" + r.offset() + ",'Value':'" + r.value().strip() + "'}").collect(Collectors.joining(","));
        event(began, "", "Poll", "'Partition':'%s','From':%d,'Next':%d,'Records':[%s]", name(partition), from, next, listed);
        return next;
    }

    private static KafkaProducer<String, String> producer(Map<String, Object> config) {
        return new KafkaProducer<>(impatient(config), new StringSerializer(), new StringSerializer());
    }

    private static KafkaConsumer<String, String> consumer(Map<String, Object> config) {
        var all = impatient(config);
        all.putAll(Map.of("isolation.level", "read_committed", "auto.offset.reset", "earliest", "enable.auto.commit", false, "default.api.timeout.ms", 5000));
        return new KafkaConsumer<>(all, new StringDeserializer(), new StringDeserializer());
    }

    private static Map<String, Object> impatient(Map<String, Object> config) {
        var all = new HashMap<>(config);
        all.putAll(Map.of("bootstrap.servers", brokers, "request.timeout.ms", 2000, "socket.connection.setup.timeout.ms", 2000));
        return all;
    }

    private static String name(TopicPartition partition) {
        return partition.topic() + "/" + partition.partition();
    }

    private static boolean rest() {
        try {
            Thread.sleep(ThreadLocalRandom.current().nextInt(300));
        } catch (InterruptedException e) {
            throw new IllegalStateException(e);
        }
        return running;
    }

    private static long now() {
        return clock.updateAndGet(last -> Math.max(last + 1, ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now())));
    }

    private static void event(long began, String client, String kind, String fields, Object... args) {
        print("{'Began':" + began + ",'Ended':" + now() + ",'Client':'" + client + "','" + kind + "':{" + fields.formatted(args) + "}}");
    }

    private static void say(String kind, Throwable e) {
        print("{'" + kind + "':'Java: " + (e + ", from " + e.getCause()).replaceAll("[^\\w .,:=-]", "") + "'}");
    }

    private static void print(String json) {
        System.out.println(json.replace('\'', '"'));
    }
}
