import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;

/** A decision as the agent has published it, and what one request plays of it. */
public record Step(JsonNode published, Instant began) {
    /**
     * {@code arm} is a string for named arms, and an object for parameters. {@code report} is what
     * its reward must repeat, or null if the step takes no reward for this arm.
     */
    public record Decision(String experiment, JsonNode arm, double probability, ObjectNode report) {}

    private static final JsonNodeFactory JSON = JsonNodeFactory.instance;

    /** Empty if the request can use no arm that is in play. Any argument may be null. */
    public Optional<Decision> play(String key, Collection<String> eligible, JsonNode context) {
        if (published.has("weights")) {
            return split(key, eligible, context, 0);
        }
        return Optional.of(oneArm(key))
                .filter(made -> eligible == null || eligible.contains(made.arm().asText()));
    }

    /** Whether the next step should long have begun. */
    public boolean isOverdue() {
        long millis = Math.round(published.path("seconds").asDouble() * 1100) + 5000;
        return published.has("seconds") && Instant.now().isAfter(began.plusMillis(millis));
    }

    /** Up to {@code count} different arms, each drawn among those that are left. */
    public List<Decision> ranked(
            int count, String key, Collection<String> eligible, JsonNode context) {
        List<Decision> given = new ArrayList<>();
        List<String> left = new ArrayList<>(eligible == null ? weights().keySet() : eligible);
        Optional<Decision> next = play(key, eligible, context);
        while (next.isPresent()) {
            given.add(next.get());
            left.removeIf(next.get().arm().asText()::equals);
            boolean wantsMore = given.size() < count && published.has("weights");
            next = wantsMore ? split(key, left, context, given.size()) : Optional.empty();
        }
        return given;
    }

    /** What one request draws from. They need not add up to 1. */
    public Map<String, Double> chances(
            Collection<String> eligible, JsonNode context, boolean isFallback) {
        Ranking ranking = new Ranking(published.path("ranking"));
        boolean isRanked = eligible != null && published.has("ranking");
        Collection<String> arms = isRanked ? ranking.playable(eligible, isFallback) : eligible;
        Map<String, Double> weights = weights();
        if (context != null && !context.isEmpty() && published.has("model")) {
            var own = new ContextModel(published.get("model")).probabilities(context, arms);
            weights = own.isEmpty() && isRanked ? weights : own;
        }
        if (isRanked) {
            return ranking.chances(weights, arms);
        }
        weights.keySet().removeIf(arm -> arms != null && !arms.contains(arm));
        return weights;
    }

    private Optional<Decision> split(
            String key, Collection<String> eligible, JsonNode context, int place) {
        Set<String> probes = new Ranking(published.path("ranking")).probes();
        String ownKey = key == null || place == 0 ? key : key + "\n" + place;
        var chances = chances(eligible, context, place > 0);
        return Draw.withProbes(chances, probes, experiment(), ownKey).map(draw -> {
            Decision made = decision(JSON.textNode(draw.arm()), draw.probability());
            made.report().put("probability", draw.probability());
            if (key != null) {
                made.report().put("bucket", (int) (32 * Draw.luck(experiment(), key, "")));
            }
            if (eligible != null) {
                eligible.forEach(made.report().putArray("eligible")::add);
            }
            if (context != null && !context.isEmpty()) {
                made.report().set("context", context.deepCopy());
            }
            return made;
        });
    }

    private Map<String, Double> weights() {
        Map<String, Double> weights = new LinkedHashMap<>();
        JsonNode given = published.path("weights");
        given.fieldNames().forEachRemaining(arm -> weights.put(arm, given.get(arm).asDouble()));
        return weights;
    }

    private Decision oneArm(String key) {
        JsonNode arm = published.get("arm");
        JsonNode best = published.get("best");
        JsonNode probe = published.get("probe");
        if (isOverdue() && !published.path("reason").asText().equals("pinned")) {
            return best.equals(arm) ? decision(arm, 1) : new Decision(experiment(), best, 1, null);
        }
        if (probe == null) {
            return decision(arm, published.path("probability").asDouble());
        }
        double share = probe.get("share").asDouble();
        return Draw.luck(experiment(), key, "probe " + probe.get("since").asLong()) < share
                ? decision(probe.get("arm"), share)
                : decision(arm, 1 - share);
    }

    private Decision decision(JsonNode arm, double probability) {
        ObjectNode report = JSON.objectNode().put("step", published.get("step").asLong());
        return new Decision(experiment(), arm, probability, report.set("arm", arm));
    }

    private String experiment() {
        return published.get("experiment").asText();
    }
}
