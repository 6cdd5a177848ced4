# Ordinary photos and video, with OpenCV's pretrained YuNet and SFace. Their 11 MB are downloaded on first use.
image: {detect: yunet, color: true}
features:
  - sface: {balanced: true}  # so that one threshold holds for babies and adults alike
classifier: looks
reject: {prior: deep}  # how strangers were measured to score with these stages
