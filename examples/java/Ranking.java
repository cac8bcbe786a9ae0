import com.fasterxml.jackson.databind.JsonNode;
import java.util.Collection;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** A decision's {@code ranking}, which says who takes the traffic of an arm that is missing. */
public record Ranking(JsonNode ranking) {
    private static final double CRUMB = 1e-9;

    /** Those that may be drawn. An arm that is down is a fallback only if no other is left. */
    public List<String> playable(Collection<String> eligible, boolean isFallback) {
        List<String> arms = eligible.stream()
                .distinct()
                .filter(arm -> !rank(arm).isMissingNode() && most(arm) > 0)
                .toList();
        return isFallback ? up(arms) : arms;
    }

    /** The chances of the playable arms. They add up to 1, or there are none. */
    public Map<String, Double> chances(Map<String, Double> weights, Collection<String> arms) {
        Map<String, Double> own = new LinkedHashMap<>();
        arms.forEach(arm -> own.put(arm, weights.getOrDefault(arm, number(arm, "weight"))));
        boolean isAnyMissing = weights.entrySet().stream()
                .anyMatch(each -> each.getValue() > 0 && !own.containsKey(each.getKey()));
        if (isAnyMissing && !own.isEmpty()) {
            double fixed = 0;
            for (JsonNode rank : ranking.get("arms")) {
                fixed += rank.path("fixed").asDouble();
            }
            double left = arms.stream().mapToDouble(arm -> number(arm, "fixed")).sum();
            if (left == 0 && fixed > 1 - CRUMB) {
                return Map.of(); // In shadow mode the agent steers nothing.
            }
            double scale = left == 0 ? 0 : fixed / left;
            own.replaceAll((arm, weight) ->
                    Math.max(0, weight - number(arm, "fixed")) + scale * number(arm, "fixed"));
            fill(own, up(arms));
        }
        double total = sum(own);
        own.values().removeIf(chance -> chance == 0);
        own.replaceAll((arm, chance) -> chance / total);
        return own;
    }

    /** The arms that are drawn at random even for a key, so that no key bears their failures. */
    public Set<String> probes() {
        Set<String> probes = new HashSet<>();
        ranking.path("arms").fieldNames().forEachRemaining(probes::add);
        probes.removeIf(arm -> !isDown(arm) || number(arm, "fixed") > 0);
        return probes;
    }

    /** Gives the best arms what is missing from 1. Each round does that, or fills an arm up. */
    private void fill(Map<String, Double> chances, List<String> takers) {
        for (double spare = 1 - sum(chances); spare > CRUMB; spare = 1 - sum(chances)) {
            List<String> roomy = takers.stream().filter(arm -> chances.get(arm) < most(arm)).toList();
            double top = roomy.stream().mapToDouble(arm -> number(arm, "score")).max().orElse(0);
            Map<String, Double> odds = new LinkedHashMap<>();
            for (String arm : roomy.isEmpty() ? takers : roomy) {
                double gap = (top - number(arm, "score")) / Math.max(number(arm, "doubt"), 1e-300);
                odds.put(arm, roomy.isEmpty() ? most(arm) : Math.exp(-gap * gap));
            }
            double scale = spare / sum(odds);
            odds.forEach((arm, each) -> {
                double chance = chances.get(arm) + scale * each;
                chances.put(arm, roomy.isEmpty() ? chance : Math.min(chance, most(arm)));
            });
        }
    }

    private List<String> up(Collection<String> arms) {
        List<String> up = arms.stream().filter(arm -> !isDown(arm)).toList();
        return up.isEmpty() ? List.copyOf(arms) : up;
    }

    private JsonNode rank(String arm) {
        JsonNode arms = ranking.get("arms");
        return arms.has(arm) ? arms.get(arm) : ranking.path("newcomer");
    }

    private boolean isDown(String arm) {
        return rank(arm).path("down").asBoolean();
    }

    private double most(String arm) {
        return rank(arm).path("most").asDouble(1);
    }

    private double number(String arm, String field) {
        return rank(arm).path(field).asDouble();
    }

    private static double sum(Map<String, Double> numbers) {
        return numbers.values().stream().mapToDouble(each -> each).sum();
    }
}
