// See trial.py.
import java.net.HttpURLConnection;
import java.net.Proxy;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

public class Client {
  static final String BODY =
      "{\"model\": \"m\", \"messages\": [{\"role\": \"user\", \"content\": \"hi\"}]}";

  static int usual(URI url) throws Exception {
    var body = HttpRequest.BodyPublishers.ofString(BODY);
    var request = HttpRequest.newBuilder(url).header("Authorization", "Bearer dummy").POST(body);
    var handler = HttpResponse.BodyHandlers.ofString();
    return HttpClient.newHttpClient().send(request.build(), handler).statusCode();
  }

  static int direct(URI url) throws Exception {
    return ((HttpURLConnection) url.toURL().openConnection(Proxy.NO_PROXY)).getResponseCode();
  }

  public static void main(String[] unused) throws Exception {
    var words = new String(System.in.readAllBytes()).trim().split(" ");
    for (int at = 1; at < words.length; at++) {
      try {
        var url = URI.create(words[at]);
        System.out.println(words[0].equals("usual") ? usual(url) : direct(url));
      } catch (Exception error) {
        error.printStackTrace();
        System.out.println("failed");
      }
    }
    System.exit(0);
  }
}
