---The report's style sheet. The two colours of the curves differ in lightness too, for readers who confuse hues.
return [[

:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --text: #1a1f29; --dim: #5d6675; --rule: #e2e5ea;
  --train: #e08a1e; --valid: #2563d6; --good: #15803d; --bad: #cf222e; --warn: #a16207;
  --shade: #dde7fa; --bad-shade: #fbd9d9; --code: #eef0f4; }
@media (prefers-color-scheme: dark) { :root { --page: #0f1217; --card: #181c23; --text: #e5e8ee; --dim: #98a1b0;
  --rule: #2a303a; --train: #f5b759; --valid: #5f9bfa; --good: #4ac878; --bad: #ff7b7b; --warn: #e3b341;
  --shade: #22365a; --bad-shade: #5c262b; --code: #242a34; } }
* { box-sizing: border-box; }
body { margin: 0; background: var(--page); color: var(--text); font: 14px/1.5 system-ui, "Segoe UI", sans-serif; }
main { max-width: 1160px; margin: auto; padding: 28px clamp(12px, 3vw, 28px); overflow-wrap: anywhere; }
h1, h2, h3, p, ul, dl, dd, figure, pre { margin: 0; }
h1 { font-size: 26px; line-height: 1.25; letter-spacing: -.02em; }
h2 { font-size: 18px; letter-spacing: -.01em; }
h3 { font-size: 14px; }
a { color: var(--valid); text-decoration: none; }
a:hover { text-decoration: underline; }
code, pre { font: 12.5px/1.55 ui-monospace, Menlo, Consolas, monospace; background: var(--code); border-radius: 5px; }
code { padding: 1px 5px; }
pre { padding: 10px 12px; white-space: pre-wrap; }
small, footer, header p, .dim, .legend { color: var(--dim); }
.bad { color: var(--bad); }
header, nav, figcaption { display: flex; flex-wrap: wrap; align-items: baseline; gap: 2px 14px; }
#top { justify-content: space-between; align-items: end; gap: 8px 24px; margin-bottom: 18px; }
section { display: grid; grid-template-columns: minmax(0, 1fr); gap: 12px; margin-top: 34px; }
footer { margin-top: 34px; font-size: 12px; }
.card { background: var(--card); border: 1px solid var(--rule); border-radius: 10px; padding: 14px 16px; min-width: 0; }
.scroll { overflow: auto; max-height: 580px; }
summary { cursor: pointer; font-weight: 600; }
details[open] summary { margin-bottom: 8px; }

.verdict { display: grid; grid-template-columns: minmax(0, 1fr); gap: 8px; border-left: 5px solid var(--state);
  --state: var(--bad); }
.verdict h2 { color: var(--state); font-size: 20px; }
.verdict ul { padding-left: 20px; display: grid; gap: 3px; }
.running { --state: var(--valid); }
.finished { --state: var(--good); }
.stopped, .doubtful { --state: var(--warn); }
.bar { height: 8px; border-radius: 4px; background: var(--code); overflow: hidden; }
.bar i { display: block; height: 100%; background: var(--valid); }
.tiles { display: flex; flex-wrap: wrap; gap: 12px; margin-top: 12px; }
.tiles .card { flex: 1 1 150px; }
.tiles dt { color: var(--dim); font-size: 13px; }
.tiles b { display: block; font-size: 26px; line-height: 1.3; letter-spacing: -.02em; }

.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 400px), 1fr)); gap: 12px; }
.charts figcaption .key:first-of-type { margin-left: auto; }
header .key, header .sign { margin-left: 14px; white-space: nowrap; font-size: 13px; }
.key { color: var(--dim); font-size: 13px; }
.key::before { content: ""; display: inline-block; width: 14px; height: 3px; margin-right: 6px; border-radius: 9px;
  vertical-align: middle; background: var(--train); }
.key.valid::before { background: var(--valid); }
.key.best::before { width: 10px; height: 10px; background: var(--good); }
.key.undone::before { width: 6px; height: 6px; background: none; border: 2px solid var(--bad); }
.plot { height: 170px; margin: 16px 2px 22px 44px; }
.plot svg { display: block; width: 100%; height: 100%; overflow: visible; }
.plot line { stroke: var(--rule); shape-rendering: crispEdges; }
.plot text { fill: var(--dim); font-size: 11px; text-anchor: middle; }
.plot .y { text-anchor: end; }
.plot path { fill: none; stroke: var(--train); stroke-width: 2; stroke-linejoin: round; stroke-linecap: round;
  vector-effect: non-scaling-stroke; }
.plot path.own { stroke: var(--dim); }
.plot path.valid { stroke: var(--valid); }
circle { fill: var(--train); }
circle.own { fill: var(--dim); }
circle.valid { fill: var(--valid); }
circle.best { fill: var(--good); stroke: var(--card); stroke-width: 4; paint-order: stroke; }
circle.undone { fill: var(--card); stroke: var(--bad); stroke-width: 2; }
.plot .off { font-size: 14px; font-weight: 700; cursor: default; }
.plot .off.train { fill: var(--train); }
.plot .off.valid { fill: var(--valid); }
.plot line.failed { stroke: var(--bad); stroke-dasharray: 4 3; }
.plot text.failed { fill: var(--bad); text-anchor: end; }

table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap; }
th, td { padding: 5px 10px; text-align: left; }
th { position: sticky; top: 0; background: var(--card); color: var(--dim); font-size: 12px; font-weight: 600; }
td { border-top: 1px solid var(--rule); }
.n { text-align: right; }
.share { width: 16%; min-width: 70px; }
.share i { display: block; min-width: 2px; height: 8px; border-radius: 2px; background: var(--valid); }
.flaws { display: grid; grid-template-columns: fit-content(35%) minmax(0, 1fr); gap: 4px 18px; }
.flaws dd, .flaws + p { color: var(--dim); }
.flaws + p { margin-top: 8px; }
.settings { columns: 300px; column-gap: 36px; }
.settings div { display: flex; justify-content: space-between; gap: 16px; padding: 3px 0; break-inside: avoid;
  border-bottom: 1px solid var(--rule); }
.settings dt { color: var(--dim); flex: none; max-width: 75%; }
.settings dd { text-align: right; }

.cases { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, var(--least, 100%)), 1fr));
  gap: 12px; }
.by-2 { --least: 480px; }
.by-3 { --least: 320px; }
.by-3 figcaption { flex-direction: column; }
.cases figcaption { justify-content: space-between; margin-bottom: 10px; }
.cases figcaption > bdi { font-weight: 600; }
.cases figcaption span { color: var(--dim); font-size: 13px; }
.legend i { display: block; width: 44px; font-size: 12px; font-style: normal; }
.pairs { display: flex; flex-wrap: wrap; gap: 6px 2px; margin-bottom: 12px; padding-left: 44px; line-height: 22px; }
.pairs .legend { margin-left: -44px; margin-right: -2px; }
.pairs bdi { display: block; padding: 0 6px; text-align: center; }
.pairs [title] { border-radius: 5px; background: var(--bad-shade); }
.replaced bdi + bdi, .inserted bdi + bdi, .deleted bdi:first-child { font-weight: 700; }
.timeline { display: grid; grid-template-columns: 44px minmax(0, 1fr); }
.timeline .legend { align-self: end; padding-bottom: 20px; line-height: 26px; }
.timeline img, .lost { display: block; width: 100%; height: 120px; margin-bottom: 4px; border-radius: 5px; }
.lost { padding: 10px; overflow: hidden; background: var(--code); color: var(--dim); }
.track, .times { position: relative; height: 22px; margin-bottom: 4px; white-space: nowrap; overflow: hidden; }
.track span, .times span { position: absolute; height: 100%; }
.track span { display: flex; flex-wrap: wrap; overflow: hidden; font-size: 12px; line-height: 22px;
  --fill: var(--shade); box-shadow: inset 1px 0 var(--edge, var(--valid));
  background: linear-gradient(90deg, var(--fill) var(--lasts, 100%), transparent 0); }
/* A label that does not fit beside this wraps out of sight, since part of a number would pass for another. */
.track span::before { content: ""; flex: none; width: 3px; height: 100%; }
.track span:hover { flex-wrap: nowrap; overflow: visible; z-index: 1; }
.track span:hover bdi { padding-right: 3px; background: var(--fill); }
.track .wrong { --fill: var(--bad-shade); --edge: var(--bad); }
.times { height: 18px; margin: 0; }
.times span { padding-left: 4px; border-left: 1px solid var(--rule); color: var(--dim); font-size: 11px; }
@media (max-width: 560px) { th, td { padding: 5px 4px; } td { font-size: 13px; }
  #model :is(th, td):is(:nth-child(5), :last-child) { display: none; } }
@media print { .scroll { max-height: none; } .card { break-inside: avoid; } nav { display: none; } }
]]
