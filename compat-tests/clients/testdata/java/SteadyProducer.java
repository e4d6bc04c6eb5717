import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Does as steady_producer.py does, with Java's producer. */
public class SteadyProducer {
    public static void main(String[] args) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        Map<String, Object> config = Map.of("bootstrap.servers", args[0], "batch.size", 0);
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            for (String line; (line = input.readLine()) != null; ) {
                var results = new ArrayList<Future<?>>();
                System.out.println("sent " + line);
                for (String word : line.split(" ")) {
                    results.add(producer.send(new ProducerRecord<>("orders", word)));
                }
                for (var result : results) {
                    result.get();
                }
                System.out.println("stored " + line);
            }
        }
    }
}
