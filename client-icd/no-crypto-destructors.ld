/* AWS-LC's destructors lock its random number generators for good, and abort a thread that makes a new one.
   A program may still be calling OpenCL by then, from other threads or from its own destructors. */
SECTIONS {
  /DISCARD/ : { *aws_lc_sys*:*(.fini_array .fini_array.*) }
}
INSERT BEFORE .text;
