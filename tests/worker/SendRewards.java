import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Arguments: the servers, the topic, the key, the value, and how many times to send it. */
public class SendRewards {
    public static void main(String[] args) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "linger.ms", 0);
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            for (int sent = 0; sent < Integer.parseInt(args[4]); sent++) {
                producer.send(new ProducerRecord<>(args[1], args[2], args[3])).get();
            }
        }
    }
}
