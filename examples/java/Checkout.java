import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import java.util.UUID;

/** Makes 200 simulated payments. Its arguments are the bootstrap servers and the app_id. */
public final class Checkout {
    public static void main(String[] arguments) throws InterruptedException {
        Random random = new Random();
        Map<String, Integer> payments = new TreeMap<>();
        try (var agent = new AgentClient(Map.of("bootstrap.servers", arguments[0]), arguments[1])) {
            for (int payment = 0; payment < 200; payment++) {
                String customer = "customer-" + random.nextInt(1000);
                var decision = agent.decision("gateway", customer, null, null);
                String gateway = decision.map(made -> made.arm().asText()).orElse("adyen");

                Thread.sleep(10); // Charge a card through the gateway.
                boolean approved = random.nextDouble() < (gateway.equals("stripe") ? 0.9 : 0.5);

                String id = UUID.randomUUID().toString();
                decision.ifPresent(made -> agent.reward(made, approved ? 1 : 0, id));
                payments.merge(gateway, 1, Integer::sum);
            }
        }
        System.out.println(payments);
    }
}
