//! What an API server does, stated once and checked against both the real one and `MemoryServer`.
//!
//! Each rule works in a namespace of its own, so that all can share one server.

pub mod collector;
pub mod definitions;
pub mod kinds;
pub mod patches;
pub mod reads;
pub mod workloads;
pub mod writes;

use kubeloop::{
    DynamicObject,
    client::{Api, Client, Error, Patch, Resource},
    k8s_openapi::api::core::v1::{ConfigMap, Namespace},
};
use serde_json::{Value, json};

/// Calls `$each!(module::rule)` for every rule.
macro_rules! for_each_rule {
    ($each:ident) => {
        $each!(writes::create_fills_in_identity_and_refuses_duplicates);
        $each!(writes::a_stale_version_or_a_wrong_uid_is_refused);
        $each!(writes::a_write_that_changes_nothing_keeps_the_version);
        $each!(writes::status_and_spec_are_written_apart);
        $each!(writes::finalizers_hold_a_deletion);
        $each!(patches::a_merge_patch_replaces_lists_and_a_json_patch_can_test);
        $each!(patches::a_json_patch_takes_a_missing_key_for_null);
        $each!(patches::a_strategic_patch_needs_the_key_of_each_item);
        $each!(patches::an_apply_prunes_its_item_from_a_list_in_which_two_others_have_one_key);
        $each!(patches::an_apply_has_no_conflict_with_what_the_server_filled_in);
        $each!(patches::a_strategic_patch_merges_conditions_by_type);
        $each!(patches::apply_owns_prunes_and_conflicts);
        $each!(patches::a_guarded_apply_does_not_bring_a_deleted_object_back);
        $each!(patches::an_apply_keeps_text_that_means_something_in_yaml);
        $each!(patches::apply_merges_conditions_by_type);
        $each!(patches::apply_adds_an_empty_map_and_drops_an_emptied_one);
        $each!(patches::a_patch_and_an_apply_keep_the_order_of_their_items);
        $each!(patches::a_strategic_patch_keeps_the_second_of_two_ports_with_one_number);
        $each!(patches::the_pull_secrets_of_a_service_account_are_replaced_whole);
        $each!(patches::an_apply_that_holds_an_empty_list_can_be_repeated);
        $each!(reads::pages_come_from_one_snapshot);
        $each!(reads::selectors_narrow_lists);
        $each!(reads::each_kind_has_its_own_fields_to_select_by);
        $each!(reads::a_watch_reports_what_enters_and_leaves_its_selection);
        $each!(reads::a_streaming_list_ends_with_a_bookmark_and_a_timeout_ends_the_watch);
        $each!(reads::any_value_of_watch_but_false_and_0_asks_for_one);
        $each!(reads::metadata_can_be_asked_for_alone);
        $each!(reads::discovery_lists_what_is_served);
        $each!(reads::discovery_has_verbs_and_subresources);
        $each!(kinds::pod_cidrs_are_set_once);
        $each!(kinds::a_service_cidr_may_only_gain_a_second_family);
        $each!(kinds::a_scheduled_pod_gets_a_grace_period);
        $each!(kinds::more_than_workloads_count_generations);
        $each!(kinds::a_disruption_budget_may_have_any_name_that_fits_into_a_path);
        $each!(kinds::some_names_are_labels_and_some_kinds_are_created_by_an_update);
        $each!(kinds::a_privileged_replication_controller_has_a_scale_with_its_selector);
        $each!(kinds::an_apply_to_a_nodes_status_may_annotate_it);
        $each!(kinds::a_lease_is_updated_only_with_a_version);
        $each!(kinds::newer_kinds_are_updated_only_with_a_version);
        $each!(kinds::a_finished_pod_keeps_the_grace_period_of_its_deletion);
        $each!(kinds::a_write_of_the_status_leaves_some_metadata_alone);
        $each!(kinds::a_controller_revision_keeps_what_is_empty);
        $each!(patches::force_is_only_for_an_apply_and_an_apply_only_for_its_own_name);
        $each!(workloads::a_deployments_annotation_that_comes_with_its_status_is_no_new_generation);
        $each!(workloads::a_pod_that_is_not_ready_is_evicted_without_its_budget_unless_it_has_two);
        $each!(patches::an_applied_null_takes_a_field_from_its_owner);
        $each!(kinds::an_object_of_another_kind_is_refused);
        $each!(collector::a_namespace_can_orphan_what_it_owns);
        $each!(patches::a_patch_cannot_begin_a_deletion);
        $each!(kinds::only_a_pod_has_a_log_or_can_be_evicted);
        $each!(patches::a_field_that_was_taken_over_does_not_go_back_with_its_value);
        $each!(collector::a_second_deletion_can_change_the_policy);
        $each!(workloads::a_second_manager_applies_to_keyed_lists);
        $each!(workloads::scale_reads_and_writes_the_replicas);
        $each!(workloads::an_eviction_deletes_a_pod_while_its_budget_allows);
        $each!(workloads::a_dry_run_is_answered_and_changes_nothing);
        $each!(workloads::string_data_is_stored_as_data);
        $each!(workloads::a_definition_serves_its_kind_with_its_keyed_lists);
        $each!(definitions::each_list_merges_as_its_own_schema_says);
        $each!(definitions::an_empty_list_is_applied_and_the_newest_version_is_preferred_while_it_is_served);
        $each!(definitions::a_definition_keeps_a_default_that_is_empty);
        $each!(definitions::an_item_with_two_keys_goes_whole);
        $each!(definitions::a_scale_has_the_selector_that_the_definition_points_to);
        $each!(definitions::an_atomic_map_has_one_owner);
        $each!(definitions::a_map_that_is_no_longer_applied_goes_whole);
        $each!(definitions::without_its_subresource_a_status_is_a_field_like_any_other);
        $each!(definitions::the_fields_that_it_names_can_be_selected_by);
        $each!(definitions::a_deleted_definition_waits_for_the_finalizers_of_its_objects);
        $each!(collector::a_collected_job_takes_its_dependents_along);
        $each!(collector::an_owner_counts_only_within_its_namespace);
        $each!(collector::dependents_go_after_their_last_owner);
        $each!(collector::in_the_foreground_an_owner_waits_for_its_dependents);
        $each!(collector::orphans_stay_and_lose_their_reference);
        $each!(collector::a_deleted_namespace_is_emptied_takes_nothing_new_and_then_goes);
    };
}
pub(crate) use for_each_rule;

/// The custom resource that the server must serve.
pub fn widgets() -> Resource {
    Resource::namespaced("example.com/v1", "Widget", "widgets")
}

/// A client, and a fresh namespace.
pub struct Scope {
    client: Client,
    namespace: String,
}

impl Scope {
    pub async fn new(client: Client) -> Self {
        let namespace = client.api::<Namespace>().create(&json!({"metadata": {"generateName": "rule-"}})).await;
        Self { client, namespace: namespace.unwrap().metadata.name.unwrap() }
    }

    fn api(&self, resource: Resource) -> Api<DynamicObject> {
        self.client.api_at(resource).namespace(&self.namespace)
    }

    fn maps(&self) -> Api<DynamicObject> {
        self.api(Resource::of::<ConfigMap>())
    }
}

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

#[track_caller]
fn ok(outcome: Result<DynamicObject, Error>) -> Value {
    serde_json::to_value(outcome.unwrap()).unwrap()
}

/// The code and the reason of a refusal.
#[track_caller]
fn refusal<T: std::fmt::Debug>(outcome: Result<T, Error>) -> String {
    let error = outcome.unwrap_err();
    let status = error.status().unwrap_or_else(|| panic!("{error}"));
    format!("{} {}", status.code, status.reason)
}

async fn merge(api: &Api<DynamicObject>, name: &str, patch: Value) -> Result<DynamicObject, Error> {
    api.patch(name, &Patch::merge(patch)).await
}
