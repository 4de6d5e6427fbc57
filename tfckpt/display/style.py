"""The style sheet of the notebook views.

Its colours are the page's own text colour, or translucent, so that it suits any theme. The class
names are one letter each, as every row of a view is saved in the notebook's file.

    all views   h heading, d dimmed, n name
    the tree    r row, v variable name, s shape, t dtype, z size, b bar, p percentage,
                o object-based, where the variable names take the bar's place
    a tensor    f panels, c chart, g histogram, x axis, k colour key
"""

STYLE = """<style>
.tfckpt{font:13px/1.6 system-ui,sans-serif;max-width:62em}
.tfckpt b,.tfckpt .n,.tfckpt .v{font-family:ui-monospace,Menlo,Consolas,monospace}
.tfckpt b,.tfckpt .n,.tfckpt .v{white-space:pre-wrap}
.tfckpt .n,.tfckpt .v,.tfckpt .t{overflow-wrap:anywhere}
.tfckpt .d{opacity:.75}
.tfckpt .h{border-bottom:1px solid #8886;margin-bottom:4px;overflow-wrap:anywhere}
.tfckpt .r{display:flex;gap:1em;align-items:center}
.tfckpt .r:hover{background:#8882}
.tfckpt summary{cursor:pointer;list-style:none}
.tfckpt summary::-webkit-details-marker{display:none}
.tfckpt .r .n{flex:1;min-width:8em;padding-left:1.2em}
.tfckpt .r .n:before{content:"";float:left;width:1.2em;margin-left:-1.2em}
.tfckpt summary.r .n:before{content:"\\25B8"}
.tfckpt details[open]>summary.r .n:before{content:"\\25BE"}
.tfckpt details>:not(summary){margin-left:1.2em}
.tfckpt .v{width:14em}.tfckpt .o .b{display:none}.tfckpt .o .s{width:8.5em}
.tfckpt .s{width:10em}.tfckpt .t{width:6.5em}
.tfckpt .z,.tfckpt .p{width:4.5em;text-align:right;white-space:nowrap}
.tfckpt .b{width:6em;height:.6em;background:#8883}
.tfckpt .b i,.tfckpt .g i{display:block;background:#3b82f6}
.tfckpt .b i{height:100%}
.tfckpt .f{display:flex;flex-wrap:wrap;gap:1em 2em;align-items:flex-start;padding-top:4px}
.tfckpt .g{display:flex;align-items:flex-end;gap:1px;height:150px;border-bottom:1px solid #888}
.tfckpt .g i{flex:1}
.tfckpt .c{flex:1;min-width:180px;max-width:360px}
.tfckpt .k{flex:1;height:.6em;outline:1px solid #8886}
.tfckpt .x{display:flex;justify-content:space-between;align-items:center;gap:.6em}
.tfckpt img{display:block;width:100%;height:150px;image-rendering:pixelated;outline:1px solid #8886}
.tfckpt table{margin:0;border-collapse:collapse;table-layout:auto;font-size:inherit;color:inherit}
.tfckpt table td,.tfckpt table th{text-align:left!important;padding:2px 10px;vertical-align:top}
.tfckpt .f td+td{text-align:right!important;min-width:6em}
.tfckpt td.n{min-width:18em}
</style>"""
