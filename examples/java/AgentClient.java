import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.time.Instant;
import java.time.format.DateTimeParseException;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.WakeupException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Follows an app's decisions and reports rewards. Threads may share it. */
public final class AgentClient implements AutoCloseable {
    private static final System.Logger LOG = System.getLogger("stream-agent");
    private static final ObjectMapper JSON = new ObjectMapper();

    private final Map<String, Step> newest = new ConcurrentHashMap<>();
    private final KafkaConsumer<String, String> consumer;
    private final KafkaProducer<String, String> producer;
    private final String rewardsTopic;
    private final Thread follower = new Thread(this::follow, "stream-agent-decisions");

    // KafkaProducer.send can block while Kafka is down, so callers only ever touch this queue.
    private final ExecutorService sender = new ThreadPoolExecutor(
            1, 1, 0, TimeUnit.SECONDS, new ArrayBlockingQueue<>(10_000),
            (task, pool) -> LOG.log(Level.WARNING, "Dropped a reward: the queue is full"));

    /** Returns once it has the newest decisions. Throws if no worker has made the topics yet. */
    public AgentClient(Map<String, Object> kafkaSettings, String appId) {
        Map<String, Object> reading = new HashMap<>(kafkaSettings);
        // Java's default would also show decisions that a crashed worker never committed.
        reading.put("isolation.level", "read_committed");
        reading.put("allow.auto.create.topics", false);
        reading.put("auto.offset.reset", "earliest");
        consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer());
        try {
            catchUp(appId + ".decisions");
        } catch (RuntimeException error) {
            consumer.close();
            throw error;
        }
        producer = new KafkaProducer<>(kafkaSettings, new StringSerializer(), new StringSerializer());
        rewardsTopic = appId + ".rewards";
        follower.start();
    }

    /** What to play now, from memory. */
    public Optional<Step.Decision> decision(String experiment) {
        return decision(experiment, null, null, null);
    }

    /** The same for one request's key, eligible arms and context, each of which may be null. */
    public Optional<Step.Decision> decision(
            String experiment, String key, Collection<String> eligible, Map<String, ?> context) {
        JsonNode features = context == null ? null : JSON.valueToTree(context);
        return Optional.ofNullable(newest.get(experiment))
                .flatMap(step -> step.play(key, eligible, features));
    }

    /** Up to {@code count} different arms, for retries or for a slot of several items. */
    public List<Step.Decision> ranked(String experiment, int count,
            String key, Collection<String> eligible, Map<String, ?> context) {
        JsonNode features = context == null ? null : JSON.valueToTree(context);
        Step step = newest.get(experiment);
        return step == null ? List.of() : step.ranked(count, key, eligible, features);
    }

    /** Reports what came of a decision. Rewards with the same id count once. */
    public void reward(Step.Decision decision, double reward, String id) {
        send(decision, JSON.createObjectNode().put("reward", reward).put("id", id));
    }

    /** Reports that a decision failed through the caller's own fault, so no arm is blamed. */
    public void discard(Step.Decision decision) {
        send(decision, JSON.createObjectNode().put("discard", true));
    }

    private void send(Step.Decision decision, ObjectNode value) {
        if (decision.report() == null) {
            return;
        }
        value.setAll(decision.report());
        // The key names the experiment, and Java's partitioner takes it straight to its worker.
        var record = new ProducerRecord<>(rewardsTopic, decision.experiment(), value.toString());
        sender.execute(() -> producer.send(record, (written, error) -> {
            if (error != null) {
                LOG.log(Level.WARNING, "Dropped a reward", error);
            }
        }));
    }

    @Override
    public void close() throws InterruptedException {
        consumer.wakeup();
        follower.join();
        sender.shutdown();
        sender.awaitTermination(30, TimeUnit.SECONDS);
        producer.close(Duration.ofSeconds(30));
    }

    private void catchUp(String topic) {
        List<TopicPartition> partitions = consumer.partitionsFor(topic).stream()
                .map(info -> new TopicPartition(topic, info.partition()))
                .toList();
        if (partitions.isEmpty()) {
            throw new IllegalStateException("There is no topic " + topic + "; start a worker first");
        }
        consumer.assign(partitions);
        Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
        while (partitions.stream().anyMatch(each -> consumer.position(each) < ends.get(each))) {
            poll(false);
        }
    }

    private void follow() {
        try (consumer) {
            while (true) {
                poll(true);
            }
        } catch (WakeupException closing) {
            LOG.log(Level.DEBUG, "Closed");
        }
    }

    private void poll(boolean isLive) {
        for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofMillis(100))) {
            if (record.value() == null) {
                newest.remove(String.valueOf(record.key())); // The experiment has expired.
                continue;
            }
            try {
                JsonNode value = JSON.readTree(record.value());
                // A request's decision is for that request alone.
                if (value.has("step") && !value.has("request_id")) {
                    // A step that is read as it begins is timed by this machine's clock alone.
                    Instant began = isLive ? Instant.now() : Instant.parse(value.path("time").asText());
                    newest.put(value.path("experiment").asText(), new Step(value, began));
                }
            } catch (IOException | DateTimeParseException error) {
                LOG.log(Level.WARNING, "Skipped a record that is no decision", error);
            }
        }
    }
}
