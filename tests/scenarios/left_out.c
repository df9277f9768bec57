// The scenarios that are left out on a driver of tests/drivers/with.sh because they fail there without
// TeleCL. The suite reports them as ignored. Each list is of names with spaces between them.
#include "scenario.h"

static const struct {
  const char *drivers, *reason, *scenarios;
} FAILING[] = {
    {"intel", "On two cores it runs no write while a kernel runs, so a kernel outlasts one only by chance",
     "a_command_behind_a_long_kernel_sees_a_blocking_write"},

    {"rusticl", "It crashes or hangs on these uses of a user event",
     "a_write_that_waits_for_a_user_event_takes_the_later_bytes "
     "a_callback_may_set_a_user_event_and_release_events"},
    {"rusticl", "Its profiling gives no real times",
     "profiling_times_are_in_order_and_cover_a_whole_transfer "
     "held_commands_of_each_kind_were_queued_when_they_were_enqueued"},
    {"rusticl", "A marker is often not complete after it was waited for",
     "the_markers_and_barriers_of_opencl_1_1_work"},
    {"rusticl rusticl-25", "It crashes on one of these options",
     "headers_folders_and_macros_are_split_as_the_driver_splits_them"},
    {"rusticl", "It has no default device", "devices_are_found_by_type"},
    {"rusticl", "It refuses a structure of the right size", "arguments_of_every_kind_arrive"},
    {"rusticl", "It aborts on a binary that is not its own", "a_foreign_binary_is_refused"},
    {"rusticl", "It has no out-of-order queues",
     "a_blocking_write_on_one_queue_is_seen_on_another random_commands_on_several_queues_agree_with_a_model "
     "an_out_of_order_queue_runs_past_a_held_command_but_not_past_a_barrier"},
    {"rusticl rusticl-25", "It crashes", "a_mapped_image_has_the_pitches_that_it_reports"},
    {"rusticl rusticl-25", "It accepts a work-group that is too large",
     "a_bad_launch_fails_its_own_call_and_the_queue_goes_on"},
    {"rusticl-25", "It refuses one of the images' descriptions",
     "images_of_every_type_are_made_written_filled_and_copied"},
    {"rusticl-25", "It suggests no size without a global offset", "the_suggested_local_size_is_the_drivers"},

    {"oclgrind", "These use functions from after OpenCL 1.2",
     "a_context_keeps_its_properties_and_lives_while_its_objects_do a_kernel_samples_an_image "
     "a_clone_starts_with_the_arguments_and_then_goes_its_own_way wrong_queue_properties_are_refused "
     "a_queue_gives_back_its_properties_as_they_were_given"},
    {"oclgrind", "These wait for a user event or a callback, and never end",
     "a_write_that_waits_for_a_user_event_takes_the_later_bytes "
     "a_callback_may_set_a_user_event_and_release_events each_status_has_its_callback "
     "a_held_launch_sees_a_blocking_write_made_before_it_is_let_go "
     "a_native_kernel_takes_its_place_among_other_commands "
     "a_late_destructor_callback_follows_the_objects_last_command many_held_commands_run_in_their_order "
     "an_out_of_order_queue_runs_past_a_held_command_but_not_past_a_barrier"},
    {"oclgrind", "It reports nothing to a context's callback",
     "the_drivers_messages_reach_a_contexts_callback"},
    {"oclgrind", "It ignores the pitches of a new image's contents",
     "images_of_every_type_are_made_written_filled_and_copied"},
    {"oclgrind", "It interprets kernels, and these run ten million loops",
     "a_late_destructor_callback_follows_commands_that_have_no_events "
     "a_context_outlives_the_commands_of_its_released_queues"},
    {"oclgrind", "It runs one command at a time, so no kernel can outlast a write",
     "a_command_behind_a_long_kernel_sees_a_blocking_write"},
    {"oclgrind", "It is not thread-safe",
     "any_thread_may_make_any_call a_native_kernel_loses_nothing_that_another_thread_enqueues"},
    {"oclgrind", "It accepts wrong arguments, or gives other errors than the specification",
     "wrong_buffers_and_ranges_are_refused objects_of_another_context_are_refused "
     "image_formats_and_errors_are_the_drivers "
     "a_failed_build_has_its_log_and_a_good_one_can_be_repeated a_foreign_binary_is_refused"},
    {"oclgrind", "It crashes", "programs_are_compiled_with_embedded_headers_and_linked"},

    {"aarch64", "QEMU lets no program install a system-call filter",
     "changes_are_found_where_userfaultfd_is_forbidden"},
    {"windows", "No file can have the names that it uses",
     "headers_folders_and_macros_are_split_as_the_driver_splits_them"},
    {"windows", "These make symbolic links or named pipes",
     "headers_behind_links_are_one_file_and_have_their_own_neighbours "
     "headers_behind_links_are_read_once_if_a_macro_says_so "
     "headers_that_cannot_be_sent_fail_only_the_builds_that_reach_them"},

    {"rocm", "An offline device is not found by its type, and claims to execute nothing",
     "devices_are_found_by_type what_cannot_cross_a_network_is_not_advertised"},
    {"rocm", "It builds a binary that is not its own", "a_foreign_binary_is_refused"},
};

// These drivers have a compiler and run no command. They get only the scenarios whose names start so.
static const struct {
  const char *drivers, *starts;
} WITHOUT_COMMANDS[] = {
    {"intel-gpu rocm",
     "states_ device_queries_ names_and_versions_ what_cannot_cross_ devices_are_found_ a_contexts_properties_ "
     "timers_are_refused_ a_kernel_may_have_a_very_long_name a_foreign_binary_ kernel_queries_ argument_info_ "
     "sub_group_queries_"},
    {"intel-gpu",
     "a_context_keeps_ the_suggested_local_size_ wrong_queue_properties_ a_queue_gives_back_ "
     "image_formats_and_errors_ a_read_map_of_unused_ an_accelerator mipmaps_ vendors_"},
};

// Whether a word of `list` is `name`, or with `as_start` the start of it.
static bool lists(const char *list, const char *name, bool as_start) {
  for (size_t length; (length = strcspn(list, " ")); list += length + (list[length] == ' '))
    if (!strncmp(list, name, length) && (as_start || !name[length])) return true;
  return false;
}

const char *reason_to_leave_out(const char *scenario) {
  const char *driver = getenv("TEST_DRIVER") ?: "", *reason = NULL;
  for (size_t i = 0; i < COUNT(FAILING); i++)
    if (lists(FAILING[i].drivers, driver, false) && lists(FAILING[i].scenarios, scenario, false))
      return FAILING[i].reason;
  for (size_t i = 0; i < COUNT(WITHOUT_COMMANDS); i++) {
    if (!lists(WITHOUT_COMMANDS[i].drivers, driver, false)) continue;
    if (lists(WITHOUT_COMMANDS[i].starts, scenario, true)) return NULL;
    reason = "It runs no command";
  }
  return reason;
}
