//! Types that were made for kube-rs.

/// Wraps a type made with kube-rs's `#[derive(CustomResource)]`, yours or another crate's, so that kubeloop can use it.
///
/// The wrapper dereferences to that type, and has a function `resource()`. Your crate must depend on `kube`.
///
/// ```ignore
/// kubeloop::kube_type!(pub Gateway = gateway_api::Gateway);
///
/// let gateways = context.informer(&context.client().api_at::<Gateway>(Gateway::resource()));
/// ```
#[macro_export]
macro_rules! kube_type {
    ($visibility:vis $name:ident = $inner:ty) => {
        #[doc = concat!("`", stringify!($inner), "`, for kubeloop.")]
        #[derive(Clone, Debug)]
        $visibility struct $name(pub $inner);

        impl $name {
            /// Where its objects live.
            pub fn resource() -> $crate::client::Resource {
                use ::kube::Resource as _;
                let scope = ::std::any::TypeId::of::<<$inner as ::kube::Resource>::Scope>();
                let is_namespaced = scope == ::std::any::TypeId::of::<$crate::k8s_openapi::NamespaceResourceScope>();
                let new = if is_namespaced { $crate::client::Resource::namespaced } else { $crate::client::Resource::cluster };
                new(&<$inner>::api_version(&()), &<$inner>::kind(&()), &<$inner>::plural(&()))
            }
        }

        impl ::std::ops::Deref for $name {
            type Target = $inner;

            fn deref(&self) -> &$inner {
                &self.0
            }
        }

        impl<'de> $crate::serde::Deserialize<'de> for $name {
            fn deserialize<D: $crate::serde::Deserializer<'de>>(from: D) -> ::std::result::Result<Self, D::Error> {
                $crate::serde::Deserialize::deserialize(from).map(Self)
            }
        }

        impl $crate::serde::Serialize for $name {
            fn serialize<S: $crate::serde::Serializer>(&self, to: S) -> ::std::result::Result<S::Ok, S::Error> {
                $crate::serde::Serialize::serialize(&self.0, to)
            }
        }

        impl $crate::Object for $name {
            fn identity(&self) -> $crate::Identity<'_> {
                ::kube::Resource::meta(&self.0).into()
            }
        }

        impl $crate::Labeled for $name {
            fn labels(&self) -> ::std::option::Option<&::std::collections::BTreeMap<::std::string::String, ::std::string::String>> {
                ::kube::Resource::meta(&self.0).labels.as_ref()
            }
        }

        impl $crate::HasMetadata for $name {
            fn object_meta(&self) -> &$crate::k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta {
                ::kube::Resource::meta(&self.0)
            }
        }
    };
}
