import java.nio.file.Files;
import java.nio.file.Path;

/** Does words[0] rounds of work, 20 calls deep, and writes its seconds to the file words[1]. */
public class Fixed {
    static volatile int result;

    static int descend(int depth) {
        if (depth > 0)
            return descend(depth - 1) + 1;
        int total = 0;
        for (int number = 0; number < 10000; number++)
            total = (total + number * number) % 1009;
        return total;
    }

    public static void main(String[] words) throws Exception {
        long start = System.nanoTime();
        for (int round = Integer.parseInt(words[0]); round > 0; round--)
            result = descend(20);
        Files.writeString(Path.of(words[1]), String.valueOf((System.nanoTime() - start) / 1e9));
    }
}
