# Runs RDoc on a part of Ruby's library, and prints the percentage of its time that generating took.
require "rdoc/rdoc"

def now = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)

RDoc::RDoc.prepend(Module.new do
  def generate
    $middle = now
    super
  end
end)

folders = %w[net uri].map { |name| File.join(RbConfig::CONFIG["rubylibdir"], name) }
start = now
RDoc::RDoc.new.document(["-q", "--dry-run", *folders])
puts 100 * (now - $middle) / (now - start)
