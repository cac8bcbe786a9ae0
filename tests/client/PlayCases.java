import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.time.Instant;
import java.util.List;

/** Reads a JSON list of cases, and writes what the example plays in each. */
public final class PlayCases {
    @SuppressWarnings("unchecked")
    public static void main(String[] arguments) throws IOException {
        ObjectMapper json = new ObjectMapper();
        var results = json.createArrayNode();
        for (JsonNode each : json.readTree(System.in)) {
            JsonNode published = each.get("decision");
            List<String> eligible = json.convertValue(each.get("eligible"), List.class);
            Step step = new Step(published, Instant.parse(published.get("time").asText()));
            var result = results.addObject();
            step.play(each.get("key").asText(), eligible, each.get("context"))
                    .ifPresent(made -> result.putPOJO("played", made));
            if (each.has("fallback")) {
                boolean isFallback = each.get("fallback").asBoolean();
                result.putPOJO("chances", step.chances(eligible, each.get("context"), isFallback));
                result.putPOJO("ranked", step.ranked(9, each.get("key").asText(), eligible, each.get("context")));
            } else if (published.has("model")) {
                var model = new ContextModel(published.get("model"));
                result.putPOJO("probabilities", model.probabilities(each.get("context"), eligible));
            }
        }
        json.writeValue(System.out, results);
    }
}
