use crate::harness::controller_manager;

#[test]
fn the_demo_is_a_short_story_in_which_every_controller_speaks() {
    let output = controller_manager(&["demo"]);
    let story = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && story.contains("all as recorded"), "{story}");
    for name in ["nodelink", "node-ipam", "service-cidr", "node-manager", "pod-route"] {
        assert!(story.contains(&format!("note     {name}: ")), "{name} is silent: {story}");
    }
    assert!(story.lines().count() <= 50 && story.lines().all(|line| line.chars().count() <= 120), "{story}");
    assert!(story.contains("PATCH machines/vm-1/status in default "), "{story}");
    assert_eq!(story.matches("nodes node-1: ADDED").count(), 1, "{story}");
    assert!(story.contains(r#"PATCH nodes/node-1 {"spec":{"podCIDR":"10.244.0.0/24""#), "{story}");
}
