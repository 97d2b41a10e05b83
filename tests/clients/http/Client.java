import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import javax.net.ssl.HttpsURLConnection;

/** Makes the three requests with the class that the argument names. */
public class Client {
    interface Sender {
        /** A PUT if there is a body, or else a GET. */
        byte[] send(URI uri, byte[] body) throws Exception;
    }

    static String protocol = "";

    static Sender httpClient() {
        var client = HttpClient.newHttpClient();
        return (uri, body) -> {
            var request = HttpRequest.newBuilder(uri);
            if (body != null) request.PUT(BodyPublishers.ofByteArray(body));
            var response = client.send(request.build(), BodyHandlers.ofByteArray());
            if (response.statusCode() / 100 != 2) throw new IOException(response.toString());
            protocol = response.version().name();
            return response.body();
        };
    }

    static byte[] urlConnection(URI uri, byte[] body) throws IOException {
        var connection = (HttpsURLConnection) uri.toURL().openConnection();
        if (body != null) {
            connection.setRequestMethod("PUT");
            connection.setDoOutput(true);
            connection.getOutputStream().write(body);
        }
        try (var response = connection.getInputStream()) {
            return response.readAllBytes();
        }
    }

    public static void main(String[] arguments) throws Exception {
        Sender sender = arguments[0].equals("HttpClient") ? httpClient() : Client::urlConnection;
        var site = URI.create("https://api.test");
        System.out.println(new String(sender.send(site.resolve("/echo"), null)));
        sender.send(site.resolve("/copy"), sender.send(site.resolve("/original"), null));
        System.out.println(protocol);
    }
}
