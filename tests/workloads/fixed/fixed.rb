# Does ARGV[0] rounds of work, 20 calls deep, and writes its seconds to the file ARGV[1].
def descend(depth)
  return descend(depth - 1) + 1 if depth > 0

  total = 0
  10_000.times { |number| total = (total + number * number) % 1009 }
  total
end

start = Process.clock_gettime(Process::CLOCK_MONOTONIC)
Integer(ARGV[0]).times { descend(20) }
File.write(ARGV[1], Process.clock_gettime(Process::CLOCK_MONOTONIC) - start)
