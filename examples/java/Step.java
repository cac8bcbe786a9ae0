import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Instant;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;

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
            return split(key, eligible, context);
        }
        return Optional.of(oneArm(key))
                .filter(made -> eligible == null || eligible.contains(made.arm().asText()));
    }

    /** Whether the next step should long have begun. */
    public boolean isOverdue() {
        long millis = Math.round(published.path("seconds").asDouble() * 1100) + 5000;
        return published.has("seconds") && Instant.now().isAfter(began.plusMillis(millis));
    }

    private Optional<Decision> split(String key, Collection<String> eligible, JsonNode context) {
        Map<String, Double> weights = new LinkedHashMap<>();
        published.get("weights").fieldNames().forEachRemaining(arm -> {
            if (eligible == null || eligible.contains(arm)) {
                weights.put(arm, published.get("weights").get(arm).asDouble());
            }
        });
        boolean hasContext = context != null && !context.isEmpty();
        Map<String, Double> chances = hasContext && published.has("model")
                ? new ContextModel(published.get("model")).probabilities(context, eligible)
                : weights;
        return Draw.from(chances, experiment(), key).map(draw -> {
            Decision made = decision(JSON.textNode(draw.arm()), draw.probability());
            made.report().put("probability", draw.probability());
            if (eligible != null) {
                weights.keySet().forEach(made.report().putArray("eligible")::add);
            }
            if (hasContext) {
                made.report().set("context", context.deepCopy());
            }
            return made;
        });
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
