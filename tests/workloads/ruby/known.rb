# Ruby programs whose profiles are known. Usage: known.rb MODE[,MODE...] SECONDS
require_relative "extension" if File.exist?(File.join(__dir__, "extension.so"))

def spin(count)
  total = number = 0
  while number < count # loop
    total += number # body
    number += 1 # step
  end
  total
end

def now = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)

def repeat(seconds, &block)
  finish = now + seconds
  10.times(&block) while now < finish
end

# YJIT's code is some ten times as fast.
SCALE = defined?(RubyVM::YJIT) && RubyVM::YJIT.enabled? ? 10 : 1

class Work
  def heavy(count)
    spin(3 * count) # heavy's call
  end

  def self.light(count) = spin(count)
end

def compress = Extension.work(30_000)

# Each method runs for about 50 µs at a time.
def alternate(seconds)
  work, counts, finish = Work.new, Random.new(1), now + seconds
  until counts.rand(20).zero? && now > finish
    count = SCALE * counts.rand(600..900)
    work.heavy(count)
    Work.light(count)
    compress
  end
end

def inner = Extension.relay(:answer)

def outer = Extension.visit { inner }

def direct = Extension.relay(:work)

def call_back(seconds)
  def Extension.answer(count) = work(count)
  repeat(seconds) do
    outer
    20.times { direct }
  end
end

def order(seconds)
  pairs = Array.new(200) { |number| [number % 3, -number] }
  repeat(seconds) { pairs.sort }
end

def produce = loop { Fiber.yield(spin(SCALE * 500)) }

def consume(fiber)
  fiber.resume
  spin(SCALE * 500)
end

def fibers(seconds)
  fiber = Fiber.new { produce }
  repeat(seconds) { consume(fiber) }
end

def descend(depth, seconds)
  return descend(depth - 1, seconds) if depth > 1

  finish = now + seconds
  spin(SCALE * 10_000) while now < finish
end

def abyss(seconds) = descend(5000, seconds)

# The oldest and the newest of 200 threads work, while the others sleep.
def crowd(seconds)
  queue = Queue.new
  198.times { Thread.new { queue.pop } }
  Thread.new { descend(1000, seconds / 2) }.join
  alternate(seconds / 2)
end

def ractor(seconds)
  Warning[:experimental] = false
  Ractor.new(seconds) { |time| descend(3, time) }.take
end

# Each class and its code are freed soon, and the next then have their addresses.
def unload(seconds)
  number = 0
  repeat(seconds) do
    number += 1
    eval(<<~CODE, nil, "made_#{number}")
      class Made#{number}
        def callee_#{number} = spin(#{SCALE * 20_000})
        def caller_#{number} = 1.times { callee_#{number} }
      end
      Made#{number}.new.caller_#{number}
    CODE
    Object.send(:remove_const, "Made#{number}")
    GC.start(full_mark: false)
  end
end

def compact(seconds)
  4.times do
    unload(seconds / 8)
    GC.compact
  end
end

def collect(seconds)
  kept = Array.new(20_000) { [] }
  repeat(seconds) { GC.start }
  kept
end

def compile(seconds)
  branches = (0...30).map { |number| "spin(0) if number == #{number}" }.join("\n")
  repeat(seconds) do
    eval("def fresh(number)\n#{branches}\nend")
    30.times { |number| fresh(number) }
  end
end

module Größe
  module Mixin
    def mixed(seconds)
      raise "to be rescued"
    rescue RuntimeError
      [1].each { [1].each { Größe.名前(seconds) } }
    end
  end

  class Inner
    @variable = 1
    include Mixin
    def original(seconds) = mixed(seconds)
    alias renamed original
    define_method(:defined) { |seconds| renamed(seconds) }
  end

  def self.名前(seconds)
    $~ = nil
    Class.new { def nameless(seconds) = tell(seconds) }.new.nameless(seconds)
  end
end

# Prints the lines that Ruby itself gives for the stack.
def tell(seconds)
  caller_locations.each { |each| puts "#{File.basename(each.path)}:#{each.lineno} #{each.label}" }
  descend(1, seconds)
end

def names(seconds)
  padding = "seconds += 0\n" * 200
  eval("#{padding}Größe::Inner.new.defined(seconds)\n#{padding}", binding, "long.rb")
end

def child(seconds) = Process.wait(fork { alternate(seconds) })

def nap(seconds) = sleep(seconds)

def rest(seconds)
  threads = Array.new(200) { Thread.new { nap(1000) } }
  sleep(0.01) until threads.all?(&:stop?)
  sleep(seconds)
  threads.each(&:wakeup).each(&:join)
end

def wait(seconds)
  puts "ready"
  $stdout.flush
  alternate(seconds)
end

ARGV[0].split(",").each { |mode| send(mode, Float(ARGV[1])) }
