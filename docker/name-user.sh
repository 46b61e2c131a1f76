# name_user UID GID HOME: makes the sandbox's user known to the image, unless it is already.
name_user() {
  [[ $(</etc/group) == *":x:$2:"* ]] || echo "mdtest:x:$2:" >>/etc/group
  [[ $(</etc/passwd) == *":x:$1:"* ]] || echo "mdtest:x:$1:$2::$3:/bin/bash" >>/etc/passwd
} 2>/dev/null
