import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;

/** A decision's {@code model}, which gives each arm's probability for a request's context. */
public record ContextModel(JsonNode model) {
    /** They add up to 1, or there are none. An {@code eligible} of null is every arm. */
    public Map<String, Double> probabilities(JsonNode context, Collection<String> eligible) {
        JsonNode arms = model.get("arms");
        List<JsonNode> rows = new ArrayList<>(List.of(model.get("base")));
        model.get("terms").forEach(term -> rows.add(row(term, context)));

        // A row holds each arm's score, and then each arm's doubt. Doubts add up as squares.
        int count = arms.size();
        double[] score = new double[count];
        double[] doubt = new double[count];
        List<Integer> places = new ArrayList<>();
        double top = Double.NEGATIVE_INFINITY;
        for (int arm = 0; arm < count; arm++) {
            if (eligible == null || eligible.contains(arms.get(arm).asText())) {
                for (JsonNode row : rows) {
                    score[arm] += row.get(arm).asDouble();
                    doubt[arm] += Math.pow(row.get(count + arm).asDouble(), 2);
                }
                places.add(arm);
                top = Math.max(top, score[arm]);
            }
        }

        double share = model.path("share").asDouble(1);
        double[] odds = new double[count];
        double allOdds = 0;
        double whole = share;
        for (int arm : places) {
            double gap = top - score[arm];
            odds[arm] = model.get("floor").get(arm).asDouble() + Math.exp(-gap * gap / doubt[arm]);
            allOdds += odds[arm];
            whole += fixed(arm);
        }
        Map<String, Double> probabilities = new LinkedHashMap<>();
        for (int arm : whole > 0 ? places : List.<Integer>of()) {
            double weight = share * odds[arm] / allOdds + fixed(arm);
            probabilities.put(arms.get(arm).asText(), weight / whole);
        }
        return probabilities;
    }

    private double fixed(int arm) {
        return model.path("fixed").path(arm).asDouble(0);
    }

    /** A feature that is missing, new or of the wrong type gets the term's {@code other} row. */
    private JsonNode row(JsonNode term, JsonNode context) {
        StringJoiner key = new StringJoiner("|");
        for (JsonNode feature : term.get("features")) {
            JsonNode value = context.path(feature.asText());
            JsonNode edges = model.get("edges").get(feature.asText());
            String part = edges == null ? category(value) : range(value, edges);
            if (part == null) {
                return term.get("other");
            }
            key.add(part);
        }
        JsonNode row = term.get("rows").get(key.toString());
        return row == null ? term.get("other") : row;
    }

    private static String category(JsonNode value) {
        if (value.isNumber()) {
            return value.asDouble() % 1 == 0 ? value.bigIntegerValue().toString() : null;
        }
        return value.isTextual() || value.isBoolean() ? value.asText() : null;
    }

    private static String range(JsonNode value, JsonNode edges) {
        if (!value.isNumber() || Double.isNaN(value.asDouble())) {
            return null;
        }
        int passed = 0;
        for (JsonNode edge : edges) {
            passed += edge.asDouble() <= value.asDouble() ? 1 : 0;
        }
        return Integer.toString(passed);
    }
}
