<?php
// Compiles and renders a template of Twig, while Excimer samples it. Usage: twig.php [SECONDS]

require "/usr/share/php/Twig/autoload.php";

function render_pages(float $seconds): void
{
    $rows = array_map(fn ($id) => ["id" => $id, "name" => "<name $id>"], range(1, 150));
    $text = str_repeat("{% for row in rows %}<td>{{ row.name|upper }}{{ row.id * 2 }}</td>"
        . "{% if loop.last and row.id > 3 %}last{% endif %}{% endfor %}\n", 6);
    $twig = new Twig\Environment(new Twig\Loader\ArrayLoader());
    for ($end = microtime(true) + $seconds, $count = 0; microtime(true) < $end; $count++) {
        $twig->createTemplate($text . $count)->render(["rows" => $rows]);
    }
}

$profiler = new ExcimerProfiler();
$profiler->setEventType(EXCIMER_CPU);
$profiler->setPeriod(0.004);
$profiler->start();
render_pages((float) ($argv[1] ?? 0.5));
$profiler->stop();
file_put_contents(__DIR__ . "/excimer.folded", $profiler->getLog()->formatCollapsed(), FILE_APPEND);
