// Java programs whose profiles are known. Usage: Known MODE[,MODE...] SECONDS

import java.io.InputStream;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.util.Random;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.IntSupplier;
import java.util.zip.Deflater;

public class Known {
    static final Random random = new Random(1);
    static final byte[] plain = new byte[1500], packed = new byte[2000];
    static final Deflater deflater = new Deflater();
    static final int scale = Integer.getInteger("scale", 20000); // turns of spin() in about 50 microseconds
    static double seconds;
    static volatile long sink;

    /** Runs for some seconds of its thread's time. */
    static class Budget {
        final long end = now() + (long) (seconds * 1e9);
        int turns;

        static long now() {
            return ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
        }

        boolean lasts() {
            return ++turns % 32 != 0 || now() < end;
        }
    }

    public static long spin(long count) {
        long total = 1;
        for (long number = 0; number < count; number++) // loop
            total = total * 31 + (total >> 7); // body
        return total;
    }

    static class Work {
        long heavy(int count) {
            return spin(3 * count); // heavy's call
        }
    }

    static long light(int count) {
        return spin(count);
    }

    static int compress() {
        deflater.reset();
        deflater.setInput(plain);
        deflater.finish();
        return deflater.deflate(packed);
    }

    static void turn(Work work) {
        int count = scale / 2 + random.nextInt(scale);
        sink = work.heavy(count);
        sink = light(count);
        sink = compress();
    }

    static void alternate() {
        Work work = new Work();
        for (Budget budget = new Budget(); budget.lasts();)
            turn(work);
    }

    interface Shape { int area(int side); }
    static class Square implements Shape { public int area(int side) { return side * side; } }
    static class Line implements Shape { public int area(int side) { return tiny(side) - side; } }
    static class Cube implements Shape { public int area(int side) { return 6 * mixed(side); } }

    static int tiny(int number) {
        return number;
    }

    static int mixed(int number) {
        return tiny(number) + 1;
    }

    static int measure(Shape[] shapes) {
        int total = 0;
        for (int i = 0; i < 300; i++)
            total += shapes[i % 3].area(i);
        return total;
    }

    /** Nearly all of its time goes to prologues, epilogues, adapters and dispatch. */
    static void calls() {
        Shape[] shapes = {new Square(), new Line(), new Cube()};
        for (Budget budget = new Budget(); budget.lasts();)
            sink = measure(shapes);
    }

    static native long outward(int count);

    static long inward(int count) {
        return spin(count);
    }

    static void callBack() {
        System.load(System.getProperty("library"));
        for (Budget budget = new Budget(); budget.lasts();)
            sink = outward(scale);
    }

    static void copyOnce(long[] numbers) {
        System.arraycopy(numbers, 1, numbers, 0, numbers.length - 1);
    }

    static void copy() {
        long[] numbers = new long[20000];
        for (Budget budget = new Budget(); budget.lasts();)
            copyOnce(numbers);
    }

    static int dereference(int[] numbers) {
        try {
            return numbers.length;
        } catch (NullPointerException error) {
            return 0;
        }
    }

    /** The interpreter and C1 notice a null pointer by SIGSEGV. */
    static void fault() {
        for (Budget budget = new Budget(); budget.lasts();)
            sink = dereference(null);
    }

    static void bottom(int count) {
        sink = spin(count);
    }

    static void descend(int depth, int count) {
        if (depth > 1)
            descend(depth - 1, count);
        else
            bottom(count);
    }

    static void deep() {
        for (int i = 0; i < 1000; i++) // so that it is compiled
            descend(50, 1);
        for (Budget budget = new Budget(); Budget.now() < budget.end;)
            descend(1000, 32 * scale);
    }

    static void doze(CountDownLatch done) {
        try {
            done.await();
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    static void crowd() {
        CountDownLatch done = new CountDownLatch(1);
        for (int i = 0; i < Integer.getInteger("threads", 200); i++)
            new Thread(() -> doze(done), "dozer").start();
        deep();
        alternate();
        done.countDown();
    }

    /** unload() loads copies of it, with numbers in place of the zeros. */
    public static class Made0000 implements IntSupplier {
        public int getAsInt() {
            return caller_0000();
        }

        static int caller_0000() {
            return callee_0000();
        }

        static int callee_0000() {
            return (int) spin(20);
        }
    }

    static class Loader extends ClassLoader {
        Class<?> define(String code, int number) {
            byte[] bytes = code.replace("0000", String.valueOf(1000 + number))
                               .getBytes(StandardCharsets.ISO_8859_1);
            return defineClass(null, bytes, 0, bytes.length);
        }
    }

    static void use(IntSupplier made) {
        for (long end = Budget.now() + 15_000_000; Budget.now() < end;)
            for (int i = 0; i < 2000; i++)
                sink = made.getAsInt();
    }

    /** Each class is unloaded before the next, which then has its addresses. */
    static void unload() throws Exception {
        InputStream file = Known.class.getResourceAsStream("Known$Made0000.class");
        String code = new String(file.readAllBytes(), StandardCharsets.ISO_8859_1);
        Budget budget = new Budget();
        for (int number = 0; Budget.now() < budget.end; number++) {
            use((IntSupplier) new Loader().define(code, number).getConstructor().newInstance());
            System.gc();
        }
    }

    static class Base { void act(boolean late) { if (late) invalidate(); } }
    static class Late extends Base { void act(boolean late) { } }

    /** Loading Late undoes the inlining of act() in its caller, which is then on the stack. */
    static void invalidate() {
        try {
            Class.forName("Known$Late");
        } catch (ClassNotFoundException error) {
            throw new IllegalStateException(error);
        }
        alternate();
    }

    static void assume(Base base, boolean late) {
        base.act(late);
    }

    static void deoptimize() {
        for (int i = 0; i <= 20000; i++)
            assume(new Base(), i == 20000);
    }

    static void collect() {
        Object[] kept = new Object[300000];
        for (int i = 0; i < kept.length; i++)
            kept[i] = new int[1];
        for (long end = System.nanoTime() + (long) (seconds * 1e9); System.nanoTime() < end;)
            System.gc();
        sink = kept.length;
    }

    static Object hop() {
        for (long end = System.nanoTime() + (long) (seconds * 1e9); System.nanoTime() < end;) {
            sink = light(20 * scale);
            Thread.yield();
        }
        return null;
    }

    static void virtual() throws Exception {
        ExecutorService threads = (ExecutorService) Executors.class
            .getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
        threads.submit(Known::hop).get();
    }

    public static void main(String[] words) throws Exception {
        seconds = Double.parseDouble(words[1]);
        random.nextBytes(plain);
        Budget.now();
        for (String mode : words[0].split(",")) {
            switch (mode) {
            case "alternate": alternate(); break;
            case "calls": calls(); break;
            case "callBack": callBack(); break;
            case "copy": copy(); break;
            case "fault": fault(); break;
            case "crowd": crowd(); break;
            case "unload": unload(); break;
            case "deoptimize": deoptimize(); break;
            case "collect": collect(); break;
            case "virtual": virtual(); break;
            case "linger": Thread.sleep(700); break; // so that a slow recorder can read it
            case "ready": System.out.println("ready"); break;
            default: throw new IllegalArgumentException(mode);
            }
        }
    }
}
