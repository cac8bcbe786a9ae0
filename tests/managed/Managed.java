import java.net.URI;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerExtensionsValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Plug-ins that make a local broker demand what managed ones do. */
public class Managed {
    /** Confluent Cloud's rules, and for topics named serverless-*, retention settings only. */
    public static class TopicRules implements CreateTopicPolicy {
        public void validate(RequestMetadata request) {
            if (request.topic().startsWith("__")) return;
            request.configs().forEach((key, value) -> {
                boolean isRetention = key.equals("cleanup.policy") || key.startsWith("retention.");
                if (key.equals("min.cleanable.dirty.ratio")
                        || key.equals("segment.bytes") && Long.parseLong(value) < 50 << 20
                        || request.topic().startsWith("serverless-") && !isRetention
                        || request.topic().startsWith("forgetful-") && value.equals("-1")) {
                    throw new PolicyViolationException(key + " may not be " + value);
                }
            });
        }

        public void configure(Map<String, ?> settings) {}

        public void close() {}
    }

    /** Takes a presigned URL of MSK's form for one key and region. It checks no signature. */
    public static class Iam implements AuthenticateCallbackHandler {
        record Token(String value, Set<String> scope, long lifetimeMs, String principalName,
                Long startTimeMs) implements OAuthBearerToken {}

        public void handle(Callback[] callbacks) {
            for (Callback callback : callbacks) {
                if (callback instanceof OAuthBearerValidatorCallback asked) {
                    if (isPresigned(asked.tokenValue())) {
                        long now = System.currentTimeMillis();
                        asked.token(new Token(asked.tokenValue(), Set.of(), now + 900_000, "iam", now));
                    } else {
                        asked.error("invalid_token", null, null);
                    }
                }
                if (callback instanceof OAuthBearerExtensionsValidatorCallback asked) {
                    String cluster = asked.inputExtensions().map().get("logicalCluster");
                    if (cluster != null && !cluster.equals("lkc-1")) {
                        asked.error("logicalCluster", "no such cluster");
                    }
                }
            }
        }

        private static boolean isPresigned(String token) {
            URI url = URI.create(new String(Base64.getUrlDecoder().decode(token), StandardCharsets.UTF_8));
            String query = URLDecoder.decode(url.getRawQuery(), StandardCharsets.UTF_8);
            return query.contains("Action=kafka-cluster:Connect")
                    && query.matches(".*X-Amz-Credential=MADEUPKEY/\\d+/eu-west-1/kafka-cluster/.*")
                    && query.contains("X-Amz-Signature=");
        }

        public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> jaas) {}

        public void close() {}
    }
}
