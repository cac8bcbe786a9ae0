import java.nio.charset.StandardCharsets;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;
import net.jpountz.xxhash.XXHash64;
import net.jpountz.xxhash.XXHashFactory;

/** An arm drawn from weights, and the chance that it had. A key gets the same arm as in Python. */
public record Draw(String arm, double probability) {
    // From lz4-java, which kafka-clients depends on too.
    private static final XXHash64 XXH64 = XXHashFactory.safeInstance().hash64();

    /** Empty if no arm has any weight. With no key, the draw is random. */
    public static Optional<Draw> from(Map<String, Double> weights, String experiment, String key) {
        String drawn = null;
        double lead = 0;
        double total = 0;
        for (var entry : weights.entrySet()) {
            total += entry.getValue();
            double speed = -entry.getValue() / Math.log(luck(experiment, key, entry.getKey()));
            if (speed > lead) {
                drawn = entry.getKey();
                lead = speed;
            }
        }
        return drawn == null
                ? Optional.empty()
                : Optional.of(new Draw(drawn, weights.get(drawn) / total));
    }

    /** The probes get their chances at random, and the key picks among the other arms. */
    public static Optional<Draw> withProbes(
            Map<String, Double> chances, Set<String> probes, String experiment, String key) {
        Optional<Draw> atRandom = from(chances, experiment, null);
        if (key == null || atRandom.isEmpty() || probes.contains(atRandom.get().arm())) {
            return atRandom;
        }
        Map<String, Double> others = new LinkedHashMap<>(chances);
        others.keySet().removeAll(probes);
        double total = chances.values().stream().mapToDouble(each -> each).sum();
        return from(others, experiment, key)
                .map(drawn -> new Draw(drawn.arm(), chances.get(drawn.arm()) / total));
    }

    /** A number strictly between 0 and 1, which a key fixes. */
    public static double luck(String experiment, String key, String arm) {
        long bits;
        if (key == null) {
            bits = ThreadLocalRandom.current().nextLong();
        } else {
            byte[] text = String.join("\n", experiment, key, arm).getBytes(StandardCharsets.UTF_8);
            bits = XXH64.hash(text, 0, text.length, 0);
        }
        return ((bits >>> 12) + 0.5) * 0x1p-52;
    }
}
