import java.io.FileReader;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Given a properties file and a topic, writes a record and prints what it reads at that offset. */
public final class Login {
    public static void main(String[] args) throws Exception {
        var properties = new Properties();
        properties.load(new FileReader(args[0]));
        try (var producer = new KafkaProducer<>(properties, new StringSerializer(), new StringSerializer());
                var consumer = new KafkaConsumer<>(properties, new StringDeserializer(), new StringDeserializer())) {
            var partition = new TopicPartition(args[1], 0);
            consumer.assign(List.of(partition));
            consumer.seek(partition, producer.send(new ProducerRecord<>(args[1], "hello")).get().offset());
            System.out.println(consumer.poll(Duration.ofMinutes(1)).iterator().next().value());
        }
    }
}
