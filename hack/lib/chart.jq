# From the benchmarks' results to an SVG with a row for each series: a dot for each sample, and a bar at the median.

def left: 150;
def width: 540;
def row_height: 44;
def top: 40;

def tenths: . * 10 | round / 10;

# The axis is logarithmic, from 1 ms to `$most`.
def x($most): left + width * (([., 1] | max | log) / ($most | log)) | tenths;

def title:
  if startswith("floor") then "The floor"
  elif startswith("one pod PATCH") then "One pod PATCH"
  else ltrimstr("first call, ms: ") | "First call: \(.)" end;

def row($index; $most):
  (top + row_height * ($index + 0.5)) as $y
  | (.median | x($most)) as $median
  | "<text x='\(left - 12)' y='\($y + 4)' text-anchor='end'>\(.name | title | @html)</text>",
    "<g fill='#2f81f7' fill-opacity='0.45'>",
    # Dots are spread over seven lines, so that few hide others.
    ([.samples | to_entries[] | "<circle cx='\(.value | x($most))' cy='\($y + (.key % 7 - 3) * 2)' r='2.5'/>"] | join("")),
    "</g>",
    "<path d='M\($median) \($y - 11)v22' stroke='#1f2328' stroke-width='2'/>",
    "<text x='\($median)' y='\($y - 14)' text-anchor='middle' font-size='11'>\(.median | tenths)</text>";

(.cold_start.series // error("these results have no cold_start") | sort_by(.median)) as $series
| [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000] as $steps
| ([$series[].max] | max) as $slowest
| (first($steps[1:][] | select(. >= $slowest)) // $slowest) as $most
| (top + row_height * ($series | length)) as $bottom
| "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 720 \($bottom + 30)' width='720' font-family='sans-serif' font-size='13' fill='#1f2328'>",
  "<rect width='100%' height='100%' fill='#ffffff'/>",
  "<text x='\(left)' y='22' font-weight='bold'>A Python function's cold start: each sample, and the median</text>",
  ($steps[] | select(. <= $most) | x($most) as $x
    | "<path d='M\($x) \(top)V\($bottom)' stroke='#d0d7de'/>",
      "<text x='\($x)' y='\($bottom + 18)' text-anchor='middle'>\(.) ms</text>"),
  ($series | to_entries[] | .key as $index | .value | row($index; $most)),
  "</svg>"
